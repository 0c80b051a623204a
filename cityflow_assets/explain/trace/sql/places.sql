with lines as (
    select file, arrival, member, reason, unit, line, day, count(*) as row_count
    from located
    group by all
),

-- Consecutive lines have the same distance from their rank.
numbered as (
    select *, line - dense_rank() over (partition by file, arrival, member, reason, unit order by line) as distance
    from lines
),

ranges as (
    select
        file, arrival, member, reason, unit, distance,
        [min(line), max(line)] as ends,
        sum(row_count) as row_count,
        list(distinct day) filter (day is not null) as days
    from numbered
    group by all
)

select
    file, arrival, member, reason, unit,
    sum(row_count)::bigint as row_count,
    coalesce(list_sort(list_distinct(flatten(list(distinct days)))), []) as days,
    coalesce((list(ends order by ends) filter (distance is not null))[:$most_ranges], []) as lines,
    count(distance) as range_count
from ranges
group by all
order by min(ranges.days), file, arrival, member, lines, reason

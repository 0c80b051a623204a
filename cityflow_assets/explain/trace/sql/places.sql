-- A table has only some of these columns.
with all_columns as (
    select
        null::date as day, null::varchar as part, null::varchar as source_file, null::timestamp as landed_at,
        null::varchar as source_member, null::bigint as source_line, null::bigint as source_row, null::varchar as reason
    where false
    union all by name
    from placed_rows
),

-- For a table whose rows do not name their file.
files as (
    select slot[1]::date as slot_day, slot[2] as slot_part, slot[3] as slot_file, slot[4]::timestamp as slot_arrival
    from unnest(from_json($slot_files, '[["varchar"]]')) as slots(slot)
),

lines as (
    select
        coalesce(source_file, slot_file) as file,
        coalesce(landed_at, slot_arrival) as arrival,
        source_member as member,
        reason,
        if(source_line is null, 'row', 'line') as unit,
        if($with_lines, coalesce(source_line, source_row), null) as line,
        day,
        count(*) as row_count
    from all_columns
    left join files on slot_day is not distinct from day and slot_part = coalesce(part, '')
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

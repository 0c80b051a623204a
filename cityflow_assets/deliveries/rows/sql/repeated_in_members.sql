-- A member that has most of a day's rows in common with others, and one of those.
with copies as (
    select fingerprint, day, member, count(*) as row_count from hashed where total_rows = 1 group by all
),

shared as (
    select *, nullif(max(member) over same_row, member) as later, nullif(min(member) over same_row, member) as earlier
    from copies
    window same_row as (partition by fingerprint)
)

select member, min(coalesce(earlier, later))
from shared
group by member, day
having sum(row_count) filter (coalesce(earlier, later) is not null) > greatest(1, sum(row_count) // 2)
order by all
limit 1

-- The totals of the new rows that replace the removed ones. A row with an id is replaced by the new rows of that id.
-- Other rows are matched by their count. New rows beyond that count are additions, and are left out of the totals.
with sides as (
    select id, day, total_rows as taken_rows, 0 as fresh_rows, 0 as bad_rows, columns('^total_') from taken
    union all
    select if(id in (select id from taken), id, null), day, 0, total_rows, 1 - total_rows, columns('^total_')
    from fresh_rows
),

by_day as (
    select id, sum(taken_rows) as taken_rows, sum(fresh_rows) as fresh_rows
    from sides
    group by id, if(id is null, day, null)
),

by_id as (
    select
        least(1, sum(taken_rows) / nullif(sum(fresh_rows), 0)) as share,
        coalesce(sum(columns('^total_')) filter (fresh_rows = 1), 0)
    from sides
    group by id
)

select
    (select coalesce(sum(greatest(taken_rows - fresh_rows, 0)), 0) from by_day) as lost,
    (select coalesce(sum(bad_rows), 0) from sides) as bad_rows,
    coalesce(sum(share * columns('^total_')), 0)
from by_id

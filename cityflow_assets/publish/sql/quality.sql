-- A source's rows by day and fate. The ledger has the counts even of days whose rows are no longer stored.
with loads as (
    select
        day,
        sum(row_count) filter (table_name = $read_table) as read,
        sum(row_count) filter (table_name = $kept_table) as kept,
        sum(row_count) filter (table_name = $rejected_table) as rejected
    from meta.loads
    where table_name in ($read_table, $kept_table, $rejected_table)
    group by day
),

counts as materialized (
    select day, cause, starts_with(cause, $not_counted) as is_skip, sum(row_count) as row_count
    from causes
    group by all
)

select day, null as cause, read, kept, 0 as rejected, 0 as skipped
from loads
where read > 0
union all
select day, cause, 0, 0, if(is_skip, 0, row_count), if(is_skip, row_count, 0)
from counts
union all
select day, 'the rows are no longer stored', 0, 0, rejected, 0
from loads
anti join counts using (day)
where rejected > 0

-- Checks that failed in the latest attempt at their table and day.
with in_scope as not materialized (
    select *
    from meta.check_results
    where list_contains($table_names, table_name)
        and (day between $first_day and $last_day or day is null)
)

select table_name, check_name, day, blocking, figures
from in_scope as failure
anti join in_scope as later
    on later.table_name = failure.table_name
    and later.day is not distinct from failure.day
    and later.checked_at > failure.checked_at
where not failure.passed
order by all

-- Checks that failed in the latest attempt at their table, day and part. A null part stands for all.
with failures as (
    select * exclude (parts), unnest(coalesce(parts, [null])) as part
    from in_scope
    where not passed
)

select table_name, check_name, day, part, blocking, figures
from failures
anti join in_scope as later
    on later.table_name = failures.table_name
    and later.day is not distinct from failures.day
    and later.checked_at > failures.checked_at
    and list_contains(later.parts, failures.part) is not false
order by all

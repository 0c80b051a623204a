-- Checks that failed in the latest attempt at their table, day and part, and the fingerprints that it tried.
-- A null part stands for all.
with in_scope as not materialized (
    -- As in loads.sql.
    from (select *, null::varchar[] as tried from meta.check_results)
    where list_contains($table_names, table_name)
        and (day between $first_day and $last_day or day is null)
),

failures as (
    select
        table_name, check_name, day, blocking, figures, passed, checked_at,
        unnest(coalesce(parts, [null])) as part,
        unnest(coalesce(tried, [null])) as tried
    from in_scope
    -- Nobody may want those days any more, so a failed download is forgotten after a week.
    where (not passed or in_scope.tried is not null)
        and (check_name != 'downloaded' or checked_at > now()::timestamp - interval 7 day)
)

select table_name, check_name, day, part, blocking, figures, passed, failures.tried, checked_at
from failures
anti join in_scope as later
    on later.table_name = failures.table_name
    and later.day is not distinct from failures.day
    and later.checked_at > failures.checked_at
    and (
        list_contains(later.parts, failures.part) is not false
        -- A day that was stored empty may be filled from another file.
        or (failures.check_name = 'has_rows' and later.check_name = 'has_rows' and later.passed and not failures.blocking)
    )
    -- A download that fails does not mend an earlier failure.
    and (later.check_name != 'downloaded' or failures.check_name = 'downloaded')
-- A model may have been built by day, and now be built whole, or the other way round.
anti join in_scope as other_way
    on other_way.table_name = failures.table_name
    and (other_way.day is null) = (failures.day is not null)
    and other_way.checked_at > failures.checked_at
order by all

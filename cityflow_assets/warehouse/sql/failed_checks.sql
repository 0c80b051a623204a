-- Checks that failed in the latest attempt at their table, day and part. A null part stands for all.
with failures as (
    select * exclude (parts), unnest(coalesce(parts, [null])) as part
    from in_scope
    -- Nobody may want those days any more, so a failed download is forgotten after a week.
    where not passed and (check_name != 'downloaded' or checked_at > now()::timestamp - interval 7 day)
)

select table_name, check_name, day, part, blocking, figures
from failures
anti join in_scope as later
    on later.table_name = failures.table_name
    and later.day is not distinct from failures.day
    and later.checked_at > failures.checked_at
    and list_contains(later.parts, failures.part) is not false
    -- A download that fails does not mend an earlier failure.
    and (later.check_name != 'downloaded' or failures.check_name = 'downloaded')
-- A model may have been built by day, and now be built whole, or the other way round.
anti join in_scope as other_way
    on other_way.table_name = failures.table_name
    and (other_way.day is null) = (failures.day is not null)
    and other_way.checked_at > failures.checked_at
order by all

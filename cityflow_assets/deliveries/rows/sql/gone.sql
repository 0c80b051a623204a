-- The earlier rows that the new delivery does not repeat, with what it has in their place.
with offered as (from cells where delivery = $new),

spans as (select scope, min(day) as first_day, max(day) as last_day from offered group by scope),

-- Only new rows on the shared days can replace a missing row on its own day. Searching just these is faster.
near as (from fresh where day between $first_shared_day and $last_shared_day),

-- A duplicate goes with the row that it gave way to, or it would count in its place.
repeated as (
    select hash(delivery, day, scope, id)
    from on_shared_days
    anti join unmatched using (delivery, source_row)
    where $key_has_one_row and id is not null
),

found as (
    select
        unmatched.*,
        (day, scope) in (select (day, scope) from offered) as is_shared,
        spans.scope is not null as is_in_scope,
        coalesce(day between first_day and last_day, false) and day in (select day from offered) as is_in_span,
        id is not null and hash(day, scope, id) in (select hash(day, scope, id) from near) as is_changed,
        -- With an id, such a row has moved to another day.
        hash(scope, id, value) in (select hash(scope, id, value) from fresh) as is_on_other_day,
        hash(day, id, value) in (select hash(day, id, value) from near) as is_in_other_scope,
        hash(scope, coalesce(id, value)) in (select hash(scope, coalesce(id, value)) from fresh where $ends_no_later)
            as turns_up
    from unmatched
    left join spans using (scope)
    where delivery <> $new and hash(delivery, day, scope, id) not in (from repeated)
)

select * replace (
    is_on_other_day and not is_changed as is_on_other_day, is_in_other_scope and not is_in_scope as is_in_other_scope
)
from found

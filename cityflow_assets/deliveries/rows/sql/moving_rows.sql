-- The rows on both sides of each id that the new delivery has on other days than the earlier ones.
with common as (
    select
        *,
        delivery = $new as is_new,
        -- Unreadable rows and duplicates stand for an id only on a side that has no other row for it.
        total_rows = max(total_rows) over (partition by scope, id, delivery = $new) as stands
    from hashed
    semi join (select scope, id from hashed where delivery = $new) using (scope, id)
    qualify bool_or(delivery <> $new) over (partition by scope, id)
),

placed as (
    select *, bool_or(stands and is_new) over same_day and bool_or(stands and not is_new) over same_day as is_on_both
    from common
    window same_day as (partition by scope, id, day)
)

select * replace (hash(scope, id) as id), not is_new as is_taken
from placed
where if(is_new, stands and not is_on_both, not (stands and is_on_both))
qualify bool_or(stands and not is_new) over (partition by placed.scope, placed.id)

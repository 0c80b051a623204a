-- The rows of the keys that both sides have, where some give way to a greater version. Where the greatest is the same
-- on both sides, its rows are left to the comparison.
with ranked as (
    select
        *,
        delivery = $new as is_new,
        if($spans_days, null, day) as key_day,
        dense_rank() over (partition by scope, id, key_day order by version nulls first) as place
    from hashed
    semi join (select scope, id from hashed where delivery = $new) using (scope, id)
),

compared as (
    select
        *,
        max(place) filter (is_new and total_rows = 1) over same_key as new_place,
        max(place) filter (not is_new and total_rows = 1) over same_key as stored_place
    from ranked
    window same_key as (partition by scope, id, key_day)
)

select *, if(new_place = stored_place, place < new_place, is_new = (new_place < stored_place)) as is_taken
from compared
qualify bool_or(is_taken) over (partition by scope, id, key_day)

-- Whether an id stays with its order. Where receipts are numbered anew each day, most of the ids that
-- turn up on another day have other values there, or turn up on several days.
with offered as (
    select scope, id, min(day) as first_day, max(day) as last_day
    from compared
    semi join gone using (scope, id)
    where delivery = $new
    group by scope, id
)

select coalesce(2 * count_if(is_on_other_day and first_day = last_day) > count(*), false)
from gone
join offered using (scope, id)
where day <> first_day or day <> last_day

-- How many new rows have the id and values of stored rows on another day. An id that either side has on several days
-- is a receipt's number that starts anew each day, and shows nothing.
with sides as (
    select scope, id, delivery = $new as is_new, min(day) as day, count(*) as row_count, sum(value) as all_values
    from hashed
    semi join (select scope, id from hashed where delivery = $new) using (scope, id)
    group by scope, id, is_new
    having min(day) = max(day)
)

select coalesce(sum(offered.row_count), 0)
from (from sides where is_new) as offered
join (from sides where not is_new) as stored using (scope, id, all_values)
where offered.day <> stored.day

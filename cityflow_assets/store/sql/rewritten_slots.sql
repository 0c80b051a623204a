-- A table's rewritten days, and the parts that are rewritten on all of them.
with slots as (
    select distinct day, part from rewritten.slots where table_name = $table_name
),

everywhere as (
    select part from slots group by part having count(*) = (select count(distinct day) from slots)
)

select list(distinct day order by day), (select coalesce(list(part), []) from everywhere)
from slots

-- Two members that have other totals for one id.
with totals as (
    select day, scope, id, member, sum(columns('^total_\d')) from hashed where id is not null group by day, scope, id, member
)

select min(member), max(member)
from (select day, scope, id, member, hash(*columns('^total_\d')) as all_totals from totals)
group by day, scope, id
having min(all_totals) <> max(all_totals)
order by all
limit 1

with dated as (select * replace (if(list_contains($dated::integer[], delivery), day, null) as day) from hashed)

select delivery, sum(hash(day, scope, id, value)), sum(hash(day, scope, value)) from dated group by delivery

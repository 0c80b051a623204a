with dated as (select if($is_dated, day, null) as day, scope, id, value from hashed)

select coalesce(sum(hash(day, scope, id, value)), 0), coalesce(sum(hash(day, scope, value)), 0) from dated

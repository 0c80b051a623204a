with few as (select id, value from hashed limit $few_rows + 1),

scopes as (select scope, count(*) as row_count, count(id) as id_count from hashed group by scope)

select
    list(scope),
    coalesce(2 * sum(id_count) > sum(row_count), false),
    (select if(count(*) <= $few_rows, list(id), null) from few),
    (select if(count(*) <= $few_rows, list(value), null) from few)
from scopes

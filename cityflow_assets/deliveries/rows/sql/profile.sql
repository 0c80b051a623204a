with first_rows as (select id, value from hashed limit $few_rows + 1),

cells as (select if($is_dated, day, null) as day, scope, count(*) as row_count from hashed group by all)

select
    (select list(distinct scope) from cells),
    (select sum(hash(day, scope, row_count)) from cells),
    coalesce(2 * count(id) > count(*), false),
    if(count(*) <= $few_rows, list(id), null),
    if(count(*) <= $few_rows, list(value), null)
from first_rows

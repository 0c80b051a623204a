with first_rows as (select id, value from hashed limit $few_rows + 1)

select
    (select list(scope) from (select distinct scope from hashed)),
    coalesce(2 * count(id) > count(*), false),
    if(count(*) <= $few_rows, list(id), null),
    if(count(*) <= $few_rows, list(value), null)
from first_rows

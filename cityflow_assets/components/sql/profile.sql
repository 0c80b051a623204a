with few as (select scope, id, value from hashed limit $few_rows + 1)

select
    list(distinct scope),
    coalesce(2 * count(id) > count(*), false),
    coalesce(sum(if($is_dated, fingerprint, hash(scope, id, value))), 0),
    (select if(count(*) <= $few_rows, list(id), null) from few),
    (select if(count(*) <= $few_rows, list(value), null) from few)
from hashed

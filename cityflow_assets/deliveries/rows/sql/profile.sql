with cells as (
    select
        delivery,
        if(list_contains($dated::integer[], delivery), day, null) as day,
        scope,
        count(*) as row_count,
        count(id) as with_id
    from hashed
    group by all
),

wholes as (
    select
        delivery,
        list(distinct scope) as scopes,
        sum(hash(day, scope, row_count)) as shape,
        2 * sum(with_id) > sum(row_count) as has_ids,
        sum(row_count) <= $size as is_small
    from cells
    group by delivery
),

lists as (
    select delivery, list(id) as ids, list(value) as all_values
    from hashed
    where list_contains($small::integer[], delivery)
    group by delivery
)

select delivery, scopes, shape, has_ids, if(is_small, ids, null), if(is_small, all_values, null)
from wholes
left join lists using (delivery)

-- See `Summary`. Shorter hashes take less of the cache.
with marked as (
    select
        *,
        if(list_contains($dated::integer[], delivery), day, null) as own_day,
        if(id is null, null, hash(scope, id) >> 24) as mark
    from hashed
)

select
    delivery,
    list(distinct scope) as scopes,
    sum(hash(own_day, scope)) as shape,
    sum(hash(own_day, scope, id, value)) as rows_hash,
    sum(hash(own_day, scope, value)) as hash_without_ids,
    2 * count(id) > count(*) as has_ids,
    bool_or(id is not null and version is not null) as has_versions,
    min(value) <> max(value) as has_several_values,
    coalesce(min(mark, $size), []) as ids,
    coalesce(arg_min(day - date '1970-01-01', mark, $size), []) as days,
    coalesce(min(if(id is null, value >> 24, null), $size), []) as "values",
    coalesce(min(if(id is null, null, id_text)), '') as least_id,
    coalesce(max(if(id is null, null, id_text)), '') as greatest_id
from marked
group by delivery

-- See `Sketch`.
with ids as (
    select
        delivery,
        if(id is null, null, hash(scope, id) >> 16) as mark,
        if(min(day) = max(day), min(day) - date '1970-01-01', 0) as day,
        any_value(id_text) as id_text
    from hashed
    group by delivery, mark
)

select
    delivery,
    coalesce(min(mark, $size), []),
    coalesce(arg_min(day, mark, $size), []),
    coalesce(min(id_text) filter (mark is not null), ''),
    coalesce(max(id_text) filter (mark is not null), '')
from ids
group by delivery

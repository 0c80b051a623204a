select
    delivery,
    coalesce(min(mark, $sketch_rows), []),
    coalesce(arg_min(day, mark, $sketch_rows)::varchar[], []),
    coalesce(min(id_text) filter (mark is not null), ''),
    coalesce(max(id_text) filter (mark is not null), '')
from (select delivery, day, id_text, if(id is null, null, hash(scope, id, value) >> 16) as mark from hashed)
group by delivery

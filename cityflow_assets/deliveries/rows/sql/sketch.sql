select
    coalesce(min(mark, $size), []),
    coalesce(arg_min(day, mark, $size)::varchar[], []),
    coalesce(min(id_text), ''),
    coalesce(max(id_text), '')
from (select hash(scope, id, value) >> 16 as mark, day, id_text from hashed where id is not null)

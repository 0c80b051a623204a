select
    _delivery as delivery,
    source_member as member,
    coalesce(source_line, source_row)::integer as line,
    source_row::integer as source_row,
    * exclude (_delivery, source_member, source_line, source_row),
    hash(day, scope, id, value) as fingerprint
from named

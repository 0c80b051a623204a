select
    source_delivery as delivery,
    source_member as member,
    coalesce(source_line, source_row) as line,
    * exclude (source_delivery, source_member, source_line),
    hash(day, scope, id, value) as fingerprint
from named

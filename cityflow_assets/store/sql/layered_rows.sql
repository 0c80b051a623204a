-- A draft's own rows, and the real rows of all other slots.
-- The span changes no result. It is a constant to DuckDB, which can so skip rewritten rows without reading them.
with not_skipped as not materialized (
    from ({real_rows})
    where {day} is null or {span} is null or {day} < {span}.first_day or {day} > {span}.last_day
    union all
    from ({real_rows})
    where {day} between {span}.first_day and {span}.last_day
        and not list_contains({span}.parts, {whole})
        and not list_contains({span}.parts, {part})
)

from {own_rows}
union all by name
from not_skipped
anti join (select day as _slot_day, part as _slot_part from rewritten.slots where table_name = {name})
    on _slot_day = {day} and _slot_part in ({whole}, {part})

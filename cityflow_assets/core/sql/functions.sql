select
    lower(function_name),
    -- With arguments, a function has this stability if it depends on the time zone, which is fixed.
    bool_or(stability = 'CONSISTENT_WITHIN_QUERY' and parameters = []) is true as reads_clock,
    bool_or(function_type = 'aggregate') as is_aggregate,
    coalesce(list(macro_definition) filter (function_type = 'macro'), []) as macro_bodies
from duckdb_functions()
group by all

select rowid
from {rows}
semi join (
    select row({key}) as cityflow_key
    from staged_rows
    semi join since on {day} is not distinct from cityflow_day and not cityflow_is_unchanged
) on row({key}) is not distinct from cityflow_key

from staged_rows
semi join since on {day} is not distinct from cityflow_day and not cityflow_is_unchanged

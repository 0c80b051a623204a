-- After an undo: the rows that are no longer returned, and whose origin no build has noted.
select count(*)
from {rows}
semi join since on {day} is not distinct from cityflow_day and cityflow_is_undone
anti join (select row({columns}) as cityflow_values from staged_rows)
    on row({columns}) is not distinct from cityflow_values
anti join (select row({columns}) as cityflow_known from {origins})
    on row({columns}) is not distinct from cityflow_known

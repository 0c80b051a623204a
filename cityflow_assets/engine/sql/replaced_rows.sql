select rowid
from {rows}
semi join (select row({key}) as cityflow_key from staged_rows) on row({key}) is not distinct from cityflow_key

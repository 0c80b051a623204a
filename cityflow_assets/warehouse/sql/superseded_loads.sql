select old.rowid
from meta.loads as old
semi join new_loads as new
    on new.table_name = old.table_name
    and new.day is not distinct from old.day
    and new.part = old.part

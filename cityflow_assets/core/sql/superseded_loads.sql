select old.rowid
from meta.loads as old
semi join new_loads as new
    on new.table_name = old.table_name
    -- A model may have been built by day, and now be built whole, or the other way round.
    and (new.day is null or old.day is null or (new.day = old.day and new.part = old.part))

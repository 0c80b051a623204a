-- After an edit: the rows that may be of the last build, and that the edit alone does not account for.
select count(*)
from {rows}
anti join (select row({columns}) as cityflow_values from staged_rows)
    on row({columns}) is not distinct from cityflow_values
left join (select row({columns}) as cityflow_known, cityflow_is_current from {origins})
    on row({columns}) is not distinct from cityflow_known
left join since on {day} is not distinct from cityflow_day
-- A row without a day was stored under another day column.
where ({day} is null and cityflow_is_edited is null)
    or (cityflow_is_edited and (cityflow_is_current is null or (cityflow_is_current and not cityflow_has_one_cause)))

-- After an undo or an edit, what becomes of each row that the SELECT does not return: it goes, it stays (null), or it is
-- in doubt for the reason named.
select
    kept.rowid as cityflow_row,
    case
        when len(cityflow_brought_by) > 0 and list_has_all(cityflow_taken_back, cityflow_brought_by) then 'goes'
        when cityflow_is_current and cityflow_has_one_cause then 'goes'
        when cityflow_is_edited and cityflow_is_current is not false then 'edit'
        -- A row without a day was stored under another day column.
        when {day} is null and (select bool_or(cityflow_is_edited and cityflow_day is not null) from since) then 'edit'
        when len(cityflow_taken_back) > 0 and cityflow_is_current is null then 'unnoted'
        when list_has_any(cityflow_taken_back, cityflow_brought_by) then 'shared'
    end as cityflow_fate
from {rows} as kept
anti join (select row({columns}) as cityflow_values from staged_rows)
    on row({columns}) is not distinct from cityflow_values
left join (select row({columns}) as cityflow_known, cityflow_is_current, cityflow_brought_by from {origins})
    on row({columns}) is not distinct from cityflow_known
left join since on {day} is not distinct from cityflow_day

-- The rows that an undo or an edit takes away. Where several deliveries may have brought a row, it goes only if the
-- last build still returned it.
delete from {rows} where rowid in (
    select rowid
    from {rows}
    semi join (
        select row({columns}) as cityflow_dropped
        from {origins}
        join since on {day} is not distinct from cityflow_day
        where (len(cityflow_brought_by) > 0 and list_has_all(cityflow_taken_back, cityflow_brought_by))
            or (cityflow_is_current and cityflow_has_one_cause)
            or (cityflow_is_current and not cityflow_is_pruned and list_has_any(cityflow_taken_back, cityflow_brought_by))
    ) on row({columns}) is not distinct from cityflow_dropped
    anti join (select row({columns}) as cityflow_values from staged_rows)
        on row({columns}) is not distinct from cityflow_values
)

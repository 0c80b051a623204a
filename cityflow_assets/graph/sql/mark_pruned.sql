update meta.loads
set pruned_at = $pruned_at
where list_contains($table_names, table_name)
    and day between $first_day and $last_day
    and row_count > 0
    and pruned_at is null

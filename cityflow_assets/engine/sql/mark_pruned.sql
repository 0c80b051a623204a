update meta.loads
set pruned_at = $pruned_at
where list_contains($table_names, table_name)
    and list_contains($days, day)
    and pruned_at is null

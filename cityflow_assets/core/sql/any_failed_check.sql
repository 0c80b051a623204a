select 1 from meta.check_results where not passed and list_contains($table_names, table_name) limit 1

select table_name, day, part, source, settings, code, upstream, row_count, totals, run_id, loaded_at, source_file
-- Of two columns with one name DuckDB takes the first, so the null stands in only in an earlier release's table.
from (select *, null::varchar as source_file from meta.loads)
where list_contains($table_names, table_name)
    and (day between $first_day and $last_day or day is null)

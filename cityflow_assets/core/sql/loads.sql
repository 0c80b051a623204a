select
    table_name, day, part, source, settings, code, upstream,
    row_count, totals, run_id, loaded_at, source_file, pruned_at, checks
-- Of two columns with one name DuckDB takes the first, so the nulls stand in only in an earlier release's table.
from (select *, null::varchar as source_file, null::timestamp as pruned_at, null::varchar as checks from meta.loads)
where list_contains($table_names, table_name)
    and (day between $first_day and $last_day or day is null)

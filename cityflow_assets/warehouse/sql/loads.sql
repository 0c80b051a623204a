select table_name, day, part, source, settings, code, upstream, row_count, totals, run_id
from meta.loads
where list_contains($table_names, table_name)
    and (day between $first_day and $last_day or day is null)

select *
-- As in loads.sql.
from (select *, null::varchar[] as tried from meta.check_results)
where list_contains($table_names, table_name)
    and (day between $first_day and $last_day or day is null)

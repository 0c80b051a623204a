-- A cell is one day of one scope, such as a store.
select delivery, day, scope, count(*) as row_count, min(source_row) as first_row, max(source_row) as last_row,
    count_if(id is null and total_rows = 1) as without_id, sum(columns('^total_'))
from compared
group by delivery, day, scope

select day
from (
    select day, sum(row_count) as row_count
    from meta.loads
    where table_name = $table_name and day between $first_day and $last_day
    group by day
) as recorded
left join counted using (day)
where coalesce(counted.row_count, 0) < recorded.row_count
order by day

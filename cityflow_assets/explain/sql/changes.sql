select * from history

union all by name

-- Earlier releases kept only each day's last load, and so do assets that return a DataFrame.
select max(loaded_at) as changed_at, table_name, min(day) as first_day, max(day) as last_day, run_id
from meta.loads
anti join history using (table_name, run_id)
group by table_name, run_id

order by changed_at, table_name

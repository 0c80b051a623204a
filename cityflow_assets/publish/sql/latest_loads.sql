select table_name, (max(day) filter (row_count > 0))::varchar, strftime(max(loaded_at), '%Y-%m-%d %H:%M')
from meta.loads
group by table_name

-- A model's source is its file.
select distinct table_name
from meta.loads
where starts_with(table_name, 'lookups.') or (starts_with(table_name, 'reports.') and source ilike '%.sql')
order by all

select schema_name || '.' || table_name, list(column_name)
from duckdb_columns()
where schema_name in ('raw', 'validated', 'reports')
group by all

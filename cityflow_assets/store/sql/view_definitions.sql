select lower(schema_name || '.' || view_name), sql
from duckdb_views()
where database_name = current_database() and not internal

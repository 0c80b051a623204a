gateways:
  local:
    connection:
      type: duckdb
      database: warehouse.duckdb
    # On DuckDB 2, SQLMesh fails to record its state through the connection that ran a model.
    state_connection:
      type: duckdb
      database: state.duckdb

model_defaults:
  dialect: duckdb
  start: "{{ env_var('FIRST_DAY') }}"

disable_anonymized_analytics: true

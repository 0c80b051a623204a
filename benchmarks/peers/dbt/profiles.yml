trips:
  target: local
  outputs:
    local:
      type: duckdb
      path: warehouse.duckdb
      threads: 4

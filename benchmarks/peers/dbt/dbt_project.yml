name: trips
profile: trips

flags:
  send_anonymous_usage_stats: false

models:
  trips:
    # In an empty database this is one `create table as` per model, dbt's fastest path.
    +materialized: incremental
    +incremental_strategy: delete+insert
    +unique_key: trip_date

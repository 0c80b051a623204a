models:
  - name: raw_trips
    config: {schema: raw, alias: trips}
    columns:
      - {name: trip_date, data_tests: [not_null]}
      - {name: pickup_datetime, data_tests: [not_null]}
  - name: validated_trips
    config: {schema: validated, alias: trips}
    columns:
      - {name: trip_date, data_tests: [not_null]}
      - {name: pickup_location_id, data_tests: [not_null]}
  - name: zone_daily
    config: {schema: reports}
    columns:
      - {name: trip_date, data_tests: [not_null]}
      - {name: pickup_location_id, data_tests: [not_null]}
  - name: payment_daily
    config: {schema: reports}
    columns:
      - {name: trip_date, data_tests: [not_null]}
      - {name: payment_type, data_tests: [not_null]}

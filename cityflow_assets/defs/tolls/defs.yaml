type: cityflow_assets.components.FileSource
attributes:
  name: tolls
  description: Passages through toll plazas, joined from three operators' files.
  table: toll_passages
  source: cityflow_assets.defs.tolls.source:TollArchives
  columns:
    - {name: row_id, type: BIGINT, description: The id that the three files share., required: true}
    - {name: passed_at, type: TIMESTAMP, description: When the vehicle passed., required: true}
    - {name: vehicle_number, type: BIGINT, description: Its anonymised registration number.}
    - {name: vehicle_type, description: "Its type, in upper case.", required: true}
    - {name: axle_count, type: SMALLINT, description: Its axles.}
    - {name: plaza_id, type: INTEGER, description: The toll plaza., required: true}
    - {name: plaza_code, description: The plaza's accounting code.}
    - {name: payment_code, description: How the toll was paid., required: true}
    - {name: vehicle_code, description: The plaza's category for the vehicle.}
  date: passed_at
  day: passage_date
  key: [row_id, passed_at, plaza_id]
  rules:
    axle_count is negative: axle_count < 0

  reports:
    - sql: sql/toll_traffic_daily.sql

  exports:
    transformed_data.csv: {sql: sql/transformed_data.sql}

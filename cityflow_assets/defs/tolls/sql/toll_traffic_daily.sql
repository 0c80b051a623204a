/* ---
description: Passages by day, plaza, vehicle type and payment code.
day: passage_date
key: [passage_date, plaza_id, vehicle_type, payment_code]
reconciles: {passage_count: row_count}
ranking: [vehicle_type, passage_count]
columns:
  - {name: passage_date, description: The day of the passages.}
  - {name: plaza_id}
  - {name: vehicle_type, description: "The vehicles' type, in upper case."}
  - {name: payment_code}
  - {name: passage_count, type: BIGINT, description: Passages.}
--- */
select passage_date, plaza_id, vehicle_type, payment_code, count(*) as passage_count
from validated.toll_passages
group by all

/* ---
description: Rejected rows by day, taxi type and reason.
day: trip_date
totals: [rejected_count]
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: reason}
  - {name: rejected_count, type: BIGINT, description: Rows that broke this rule first.}
--- */
select trip_date, taxi_type, reason, count(*) as rejected_count
from validated.rejected_trips
group by all
order by all

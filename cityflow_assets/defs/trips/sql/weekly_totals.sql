/* ---
description: Trips and revenue by week and taxi type.
view: true
ranking: [week, trip_count]
columns:
  - {name: week, type: DATE, description: The week's Monday.}
  - {name: taxi_type}
  - {name: trip_count}
  - {name: total_fare}
  - {name: avg_fare}
  - {name: total_tip}
  - {name: total_amount}
  - {name: days_loaded, type: INTEGER, description: The period's days that have trips of this taxi type.}
  - {name: is_complete, type: BOOLEAN, description: False if the period is only partly loaded.}
--- */
select
    date_trunc('week', trip_date) as week,
    taxi_type,
    sum(trip_count) as trip_count,
    sum(total_fare) as total_fare,
    sum(total_fare) / sum(trip_count) as avg_fare,
    sum(total_tip) as total_tip,
    sum(total_amount) as total_amount,
    count(distinct trip_date) as days_loaded,
    days_loaded = 7 as is_complete
from reports.payment_daily
group by 1, 2

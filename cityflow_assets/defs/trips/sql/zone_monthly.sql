/* ---
description: Trips and revenue by month, taxi type and pickup zone.
view: true
ranking: [zone, total_amount]
columns:
  - {name: month}
  - {name: taxi_type}
  - {name: pickup_location_id}
  - {name: borough}
  - {name: zone}
  - {name: trip_count}
  - {name: total_fare}
  - {name: avg_fare}
  - {name: total_tip}
  - {name: total_amount}
  - {name: days_loaded}
  - {name: is_complete}
--- */
with sums as (
    select
        -- As a date, so that a filter on the month reaches the daily rows.
        date_trunc('month', trip_date)::date as month,
        taxi_type,
        pickup_location_id,
        -- Days loaded before and after a new zone lookup may name one zone differently.
        arg_max(borough, trip_date) as borough,
        arg_max(zone, trip_date) as zone,
        sum(trip_count) as trip_count,
        sum(total_fare) as total_fare,
        sum(total_tip) as total_tip,
        sum(total_amount) as total_amount
    from reports.zone_daily
    group by all
)

select sums.*, sums.total_fare / sums.trip_count as avg_fare, days_loaded, is_complete
from sums
join reports.monthly_totals using (month, taxi_type)

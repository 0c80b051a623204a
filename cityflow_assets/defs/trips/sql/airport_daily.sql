/* ---
description: Trips from and to JFK, LaGuardia and Newark, by day and taxi type.
view: true
ranking: [airport, trip_count]
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: airport, description: "JFK, LaGuardia or Newark."}
  - {name: direction, description: "`from` or `to` the airport. A trip between airports counts as both."}
  - {name: trip_count}
  - {name: total_fare}
  - {name: avg_fare}
  - {name: total_tip}
  - {name: total_amount}
--- */
with airports (location_id, airport) as (
    values (1, 'Newark'), (132, 'JFK'), (138, 'LaGuardia')
),

trips as (
    select *, pickup_location_id as location_id, 'from' as direction from reports.zone_daily
    union all by name
    select *, dropoff_location_id as location_id, 'to' as direction from reports.airport_dropoffs
)

select
    trip_date,
    taxi_type,
    airport,
    direction,
    trip_count,
    total_fare,
    total_fare / trip_count as avg_fare,
    total_tip,
    total_amount
from trips
join airports using (location_id)

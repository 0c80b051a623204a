/* ---
description: Trips by taxi type, pickup borough, weekday and hour, over all loaded days.
view: true
ranking: [borough, trip_count]
columns:
  - {name: taxi_type}
  - {name: borough}
  - {name: weekday, type: SMALLINT, description: "1 is Monday, 7 is Sunday."}
  - {name: pickup_hour}
  - {name: trip_count}
  - {name: days_loaded, type: INTEGER, description: The days of this weekday that have trips of this taxi type.}
  - {name: avg_trips, type: "DECIMAL(18,4)", description: Trips in this hour on such a day.}
--- */
with sums as (
    select taxi_type, borough, isodow(trip_date) as weekday, pickup_hour, sum(trip_count) as trip_count
    from reports.borough_hourly
    group by all
),

days as (
    select taxi_type, isodow(trip_date) as weekday, count(distinct trip_date) as days_loaded
    from reports.borough_hourly
    group by all
)

select *, trip_count / days_loaded as avg_trips
from sums
join days using (taxi_type, weekday)

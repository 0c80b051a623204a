/* ---
description: Trips by day, taxi type, pickup borough and hour.
day: trip_date
totals: [trip_count]
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: borough, description: The pickup zone's borough; Unknown without the zone lookup.}
  - {name: pickup_hour, type: SMALLINT, description: "The hour of the pickup, 0 to 23."}
  - {name: trip_count, type: BIGINT, description: Billed trips.}
--- */
-- Counted by zone first: grouping every trip by a borough's name takes twice as long.
with by_zone as (
    select trip_date, taxi_type, pickup_location_id, hour(pickup_datetime) as pickup_hour, count(*) as trip_count
    from validated.trips
    group by all
)

select trip_date, taxi_type, coalesce(borough, 'Unknown') as borough, pickup_hour, sum(trip_count) as trip_count
from by_zone
left join raw.zones on location_id = pickup_location_id
group by all
order by all

/* ---
description: Rides by day and start zone.
day: trip_date
ranking: [zone, trip_count]
columns:
  - {name: trip_date, description: The day on which the rides began.}
  - {name: pickup_location_id}
  - {name: zone, description: The zone's name; its id without the zone lookup.}
  - {name: trip_count, type: BIGINT, description: Rides.}
  - {name: avg_duration_seconds, type: DOUBLE, description: Their average duration.}
--- */
with sums as (
    select
        trip_date, pickup_location_id, count(*) as trip_count, round(avg(duration_seconds), 1) as avg_duration_seconds
    from validated.bike_trips
    group by all
)

select sums.*, coalesce(zone, 'Zone ' || pickup_location_id) as zone
from sums
left join raw.zones on location_id = pickup_location_id

/* ---
description: Rides by day, start zone and end zone.
day: trip_date
key: [trip_date, pickup_location_id, dropoff_location_id]
reconciles: {trip_count: row_count}
ranking: [route, trip_count]
columns:
  - {name: trip_date, description: The day on which the rides began.}
  - {name: pickup_location_id}
  - {name: dropoff_location_id}
  - {name: zone, description: The start zone's name; its id without the zone lookup.}
  - {name: route, description: The two zones' names.}
  - {name: trip_count, type: BIGINT, description: Rides.}
--- */
with sums as (
    select trip_date, pickup_location_id, dropoff_location_id, count(*) as trip_count
    from validated.bike_trips
    group by all
)

select
    sums.*,
    coalesce(origin.zone, 'Zone ' || pickup_location_id) as zone,
    coalesce(origin.zone, 'Zone ' || pickup_location_id)
        || ' to ' || coalesce(destination.zone, 'Zone ' || dropoff_location_id) as route
from sums
left join raw.zones as origin on origin.location_id = pickup_location_id
left join raw.zones as destination on destination.location_id = dropoff_location_id

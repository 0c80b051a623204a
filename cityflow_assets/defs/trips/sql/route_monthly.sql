/* ---
description: The 100 pairs of known zones with the most trips, by month and taxi type.
columns:
  - {name: month, type: DATE, description: The month's first day.}
  - {name: taxi_type}
  - {name: route_rank, type: INTEGER, description: 1 for the month's busiest route; ties go to the lower zone ids.}
  - {name: route, description: The two zones' names.}
  - {name: pickup_location_id}
  - {name: dropoff_location_id}
  - {name: trip_count, type: BIGINT, description: Billed trips.}
--- */
with routes as (
    select taxi_type, pickup_location_id, dropoff_location_id, count(*) as trip_count
    from validated.trips
    group by all
),

busiest as (
    select
        *,
        row_number() over (
            partition by taxi_type order by trip_count desc, pickup_location_id, dropoff_location_id
        ) as route_rank
    from routes
    -- 264 is an unknown zone, which most fhv trips have.
    where pickup_location_id != 264 and dropoff_location_id != 264
    qualify route_rank <= 100
)

select
    $month as month,
    busiest.*,
    coalesce(pickup.zone, 'Zone ' || pickup_location_id)
        || ' to ' || coalesce(dropoff.zone, 'Zone ' || dropoff_location_id) as route
from busiest
left join raw.zones as pickup on pickup.location_id = pickup_location_id
left join raw.zones as dropoff on dropoff.location_id = dropoff_location_id
order by taxi_type, route_rank

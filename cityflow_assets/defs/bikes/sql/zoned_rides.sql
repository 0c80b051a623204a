with clocks as (
    select unnest($forward) as forward, unnest($back) as back
)

select
    placed_rides.* replace (coalesce(ride_id, bike_id || ' ' || pickup_datetime || ' ' || dropoff_datetime) as ride_id),
    elapsed_seconds(pickup_datetime, dropoff_datetime, forward, back) as duration_seconds,
    coalesce(start_zone, 264) as pickup_location_id,
    coalesce(end_zone, 264) as dropoff_location_id
from placed_rides
left join clocks on year(forward) = year(pickup_datetime)

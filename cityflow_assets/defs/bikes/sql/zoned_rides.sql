with clocks as (
    select unnest($forward) as forward, unnest($back) as back
),

zones as (
    select unnest($places::varchar[]) as place, unnest($zones::smallint[]) as zone
)

select
    placed_rides.* replace (coalesce(ride_id, bike_id || ' ' || pickup_datetime || ' ' || dropoff_datetime) as ride_id),
    elapsed_seconds(pickup_datetime, dropoff_datetime, forward, back) as duration_seconds,
    coalesce(origin.zone, 264) as pickup_location_id,
    coalesce(destination.zone, 264) as dropoff_location_id
from placed_rides
left join clocks on year(forward) = year(pickup_datetime)
left join zones as origin on origin.place = start_place
left join zones as destination on destination.place = end_place

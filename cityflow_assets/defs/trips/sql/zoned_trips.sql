select * exclude (pickup_zone, dropoff_zone) replace (
    pickup_zone as pickup_location_id,
    dropoff_zone as dropoff_location_id
)
from placed_trips

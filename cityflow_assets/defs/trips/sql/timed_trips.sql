-- Raw trips as the rules see them. TLC lists zones 1 to 265, and 264 is its Unknown.
select
    * replace (
        if(pickup_location_id between 1 and 265, pickup_location_id, 264) as pickup_location_id,
        if(dropoff_location_id between 1 and 265, dropoff_location_id, 264) as dropoff_location_id
    ),
    elapsed_seconds(pickup_datetime, dropoff_datetime, $clocks_forward, $clocks_back) as duration_seconds
from raw_trips

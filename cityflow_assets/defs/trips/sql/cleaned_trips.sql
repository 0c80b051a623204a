select
    * replace (
        -- TLC lists zones 1 to 265, and 264 is its Unknown.
        if(pickup_location_id between 1 and 265, pickup_location_id, 264) as pickup_location_id,
        if(dropoff_location_id between 1 and 265, dropoff_location_id, 264) as dropoff_location_id,
        -- Early fhv files write a missing dropoff as this date.
        if(taxi_type = 'fhv' and dropoff_datetime = '1989-01-01', null, dropoff_datetime) as dropoff_datetime
    )
from extended_rows

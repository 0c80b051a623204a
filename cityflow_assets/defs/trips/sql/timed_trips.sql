-- Raw trips as the rules see them.
select
    *,
    taxi_type = 'fhv' as is_fhv,
    (hash(pickup_datetime, dropoff_datetime, abs(fare_amount)) >> 32)::uinteger as group_hash
from cleaned_trips

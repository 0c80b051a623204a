-- Raw trips as the rules see them.
select
    *,
    -- DuckDB works out a test of $parts once, which spares the other taxi types what it guards.
    list_contains($parts, 'fhv') and taxi_type = 'fhv' as is_fhv,
    (hash(pickup_datetime, dropoff_datetime, abs(fare_amount)) >> 32)::uinteger as group_hash
from cleaned_trips

-- Raw trips as the rules see them.
with cleaned as (
    select
        -- DuckDB works out a test of $parts once, which spares the other taxi types what it guards.
        list_contains($parts, 'fhv') and taxi_type = 'fhv' as is_fhv,
        * replace (
            -- TLC lists zones 1 to 265, and 264 is its Unknown.
            if(pickup_location_id between 1 and 265, pickup_location_id, 264) as pickup_location_id,
            if(dropoff_location_id between 1 and 265, dropoff_location_id, 264) as dropoff_location_id,
            -- Early fhv files write a missing dropoff as this date.
            if(is_fhv and dropoff_datetime = '1989-01-01', null, dropoff_datetime) as dropoff_datetime
        )
    from raw_trips
)

select
    *,
    elapsed_seconds(pickup_datetime, dropoff_datetime, $clocks_forward, $clocks_back) as duration_seconds,
    (hash(pickup_datetime, dropoff_datetime, abs(fare_amount)) >> 32)::uinteger as group_hash
from cleaned

-- Part of a stored view. DuckDB 1.4 cannot read `if` in one.
select
    * replace (
        -- TLC lists zones 1 to 265, and 264 is its Unknown.
        case when pickup_location_id between 1 and 265 then pickup_location_id else 264 end as pickup_location_id,
        case when dropoff_location_id between 1 and 265 then dropoff_location_id else 264 end as dropoff_location_id,
        -- Early fhv files write a missing dropoff as this date.
        case when taxi_type != 'fhv' or dropoff_datetime != '1989-01-01' then dropoff_datetime end as dropoff_datetime
    )
from extended_rows

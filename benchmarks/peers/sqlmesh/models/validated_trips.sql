model (
    name validated.trips,
    kind incremental_by_time_range (time_column trip_date),
    audits (not_null(columns := (trip_date, pickup_location_id)))
);

select
    trip_date,
    pickup_datetime,
    dropoff_datetime,
    date_diff('second', pickup_datetime, dropoff_datetime) as duration_seconds,
    pickup_location_id,
    dropoff_location_id,
    passenger_count,
    trip_distance,
    payment_type,
    fare_amount,
    tip_amount,
    total_amount
from raw.trips
where trip_date between @start_date and @end_date
    and dropoff_datetime between pickup_datetime and pickup_datetime + interval 24 hour
    and trip_distance between 0 and 500
    and total_amount >= 0
qualify row_number() over (
    partition by pickup_datetime, dropoff_datetime, pickup_location_id, dropoff_location_id, fare_amount
) = 1

model (
    name raw.trips,
    kind incremental_by_time_range (time_column trip_date),
    audits (not_null(columns := (trip_date, pickup_datetime)))
);

select
    tpep_pickup_datetime::date as trip_date,
    VendorID::int as vendor_id,
    tpep_pickup_datetime::timestamp as pickup_datetime,
    tpep_dropoff_datetime::timestamp as dropoff_datetime,
    passenger_count::bigint as passenger_count,
    trip_distance::double as trip_distance,
    RatecodeID::bigint as rate_code_id,
    store_and_fwd_flag::text as store_and_fwd_flag,
    PULocationID::int as pickup_location_id,
    DOLocationID::int as dropoff_location_id,
    payment_type::bigint as payment_type,
    fare_amount::double as fare_amount,
    extra::double as extra,
    mta_tax::double as mta_tax,
    tip_amount::double as tip_amount,
    tolls_amount::double as tolls_amount,
    improvement_surcharge::double as improvement_surcharge,
    total_amount::double as total_amount,
    congestion_surcharge::double as congestion_surcharge,
    Airport_fee::double as airport_fee
from read_parquet('landing/trips/yellow_tripdata_*.parquet', filename = true)
where tpep_pickup_datetime >= @start_date
    and tpep_pickup_datetime < @end_date + interval 1 day
    and date_trunc('month', tpep_pickup_datetime) = strptime(right(filename, 15), '%Y-%m.parquet')

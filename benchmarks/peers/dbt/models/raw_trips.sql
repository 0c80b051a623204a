select
    tpep_pickup_datetime::date as trip_date,
    VendorID as vendor_id,
    tpep_pickup_datetime as pickup_datetime,
    tpep_dropoff_datetime as dropoff_datetime,
    passenger_count,
    trip_distance,
    RatecodeID as rate_code_id,
    store_and_fwd_flag,
    PULocationID as pickup_location_id,
    DOLocationID as dropoff_location_id,
    payment_type,
    fare_amount,
    extra,
    mta_tax,
    tip_amount,
    tolls_amount,
    improvement_surcharge,
    total_amount,
    congestion_surcharge,
    Airport_fee as airport_fee
from read_parquet('landing/trips/yellow_tripdata_*.parquet', filename = true)
where tpep_pickup_datetime >= date '{{ env_var("FIRST_DAY") }}'
    and tpep_pickup_datetime < date '{{ env_var("LAST_DAY") }}' + interval 1 day
    and date_trunc('month', tpep_pickup_datetime) = strptime(right(filename, 15), '%Y-%m.parquet')

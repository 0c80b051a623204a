select
    trip_date, taxi_type, source_row, pickup_datetime, dropoff_datetime, duration_seconds,
    pickup_location_id, dropoff_location_id, passenger_count,
    -- Code 5 is unknown.
    payment_names[if(payment_type between 0 and 6, payment_type, 5) + 1] as payment_type_name,
    trip_distance, fare_amount, tip_amount, total_amount,
    case hvfhs_license_num
        when 'HV0002' then 'Juno'
        when 'HV0003' then 'Uber'
        when 'HV0004' then 'Via'
        when 'HV0005' then 'Lyft'
        else coalesce(hvfhs_license_num, upper(trim(dispatching_base_num)))
    end as company
from timed_trips
cross join payment_names
anti join validated_rejected_trips using (taxi_type, source_row)

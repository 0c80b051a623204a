-- Raw trips with the columns that only validated trips have.
select
    raw_trips.*,
    case
        -- Early fhv files write a missing dropoff as this date.
        when taxi_type = 'fhv' and dropoff_datetime = '1989-01-01' then null
        else elapsed_seconds(pickup_datetime, dropoff_datetime, $clocks_forward, $clocks_back)
    end as duration_seconds,
    -- Code 5 is unknown.
    payment_names[if(payment_type between 0 and 6, payment_type, 5) + 1] as payment_type_name,
    case hvfhs_license_num
        when 'HV0002' then 'Juno'
        when 'HV0003' then 'Uber'
        when 'HV0004' then 'Via'
        when 'HV0005' then 'Lyft'
        else coalesce(hvfhs_license_num, upper(trim(dispatching_base_num)))
    end as company
from raw_trips
cross join payment_names

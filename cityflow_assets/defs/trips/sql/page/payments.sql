select
    trip_date as day,
    taxi_type::varchar as type,
    replace(payment_type::varchar, '_', ' ') as payment,
    trip_count as trips
from reports.payment_daily

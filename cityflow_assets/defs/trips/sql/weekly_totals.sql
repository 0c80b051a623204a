select
    date_trunc('week', trip_date) as week,
    taxi_type,
    sum(trip_count) as trip_count,
    sum(total_fare) as total_fare,
    sum(total_fare) / sum(trip_count) as avg_fare,
    sum(total_tip) as total_tip,
    sum(total_amount) as total_amount,
    count(distinct trip_date) as days_loaded,
    days_loaded = 7 as is_complete
from reports.payment_daily
group by 1, 2

select
    trip_date as day,
    taxi_type::varchar as type,
    trip_count as trips,
    total_amount as revenue,
    total_fare as fares,
    -- Cash tips are not recorded.
    if(payment_type = 'credit_card', total_tip, null) as card_tips,
    if(payment_type = 'credit_card', total_fare, null) as card_fares
from reports.payment_daily

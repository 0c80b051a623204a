with sums as (
    select
        trip_date,
        taxi_type,
        payment_type_name as payment_type,
        count(*) as trip_count,
        sum(fare_amount) as total_fare,
        sum(tip_amount) as total_tip,
        sum(total_amount) as total_amount
    from validated_trips
    group by all
)

select sums.*, total_fare / trip_count as avg_fare, payment_type_id
from sums
left join raw_payment_types on payment_type_name = payment_type
order by trip_date, taxi_type, payment_type

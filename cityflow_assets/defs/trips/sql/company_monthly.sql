with sums as (
    select taxi_type, company, count(*) as trip_count, sum(fare_amount) as total_fare, sum(total_amount) as total_amount
    from validated_trips
    group by all
)

select $month as month, * replace (coalesce(company, taxi_type::varchar) as company)
from sums
order by all

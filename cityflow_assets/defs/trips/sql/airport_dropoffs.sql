select
    trip_date,
    taxi_type,
    dropoff_location_id,
    count(*) as trip_count,
    sum(fare_amount) as total_fare,
    sum(tip_amount) as total_tip,
    sum(total_amount) as total_amount
from validated_trips
where dropoff_location_id in (1, 132, 138)
group by all
order by all

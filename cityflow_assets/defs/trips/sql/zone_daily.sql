with sums as (
    select
        trip_date,
        taxi_type,
        pickup_location_id,
        count(*) as trip_count,
        sum(fare_amount) as total_fare,
        sum(tip_amount) as total_tip,
        sum(total_amount) as total_amount
    from validated_trips
    group by all
)

select
    sums.*,
    total_fare / trip_count as avg_fare,
    coalesce(borough, 'Unknown') as borough,
    coalesce(zone, 'Zone ' || pickup_location_id) as zone
from sums
left join raw_zones on location_id = pickup_location_id
order by trip_date, taxi_type, pickup_location_id

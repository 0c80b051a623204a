-- Counted by zone first: grouping every trip by a borough's name takes twice as long.
with by_zone as (
    select trip_date, taxi_type, pickup_location_id, hour(pickup_datetime) as pickup_hour, count(*) as trip_count
    from validated_trips
    group by all
)

select trip_date, taxi_type, coalesce(borough, 'Unknown') as borough, pickup_hour, sum(trip_count) as trip_count
from by_zone
left join raw_zones on location_id = pickup_location_id
group by all
order by all

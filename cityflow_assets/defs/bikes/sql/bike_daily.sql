with sums as (
    select
        trip_date, pickup_location_id, count(*) as trip_count, round(avg(duration_seconds), 1) as avg_duration_seconds
    from validated.bike_trips
    group by all
)

select sums.*, coalesce(zone, 'Zone ' || pickup_location_id) as zone
from sums
left join raw.zones on location_id = pickup_location_id

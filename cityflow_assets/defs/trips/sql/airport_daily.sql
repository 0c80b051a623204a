with airports (location_id, airport) as (
    values (1, 'Newark'), (132, 'JFK'), (138, 'LaGuardia')
),

trips as (
    select *, pickup_location_id as location_id, 'from' as direction from reports.zone_daily
    union all by name
    select *, dropoff_location_id as location_id, 'to' as direction from reports.airport_dropoffs
)

select * replace (total_fare / trip_count as avg_fare)
from trips
join airports using (location_id)

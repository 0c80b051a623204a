select trip_date, pickup_location_id, count(*) as trip_count, round(avg(duration_seconds), 1) as avg_duration_seconds
from validated.bike_trips
group by all

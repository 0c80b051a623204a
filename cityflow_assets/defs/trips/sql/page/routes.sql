select month as day, taxi_type::varchar as type, pickup_location_id as zone, dropoff_location_id as dropoff, trip_count as trips
from reports.route_monthly

select trip_date as day, taxi_type::varchar as type, borough, pickup_hour as hour, trip_count as trips
from reports.borough_hourly

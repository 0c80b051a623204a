select trip_date as day, taxi_type::varchar as type, pickup_hour as hour, trip_count as trips
from reports.borough_hourly

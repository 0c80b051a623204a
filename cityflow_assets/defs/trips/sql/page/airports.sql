select trip_date as day, taxi_type::varchar as type, direction || ' ' || airport as airport, trip_count as trips
from reports.airport_daily

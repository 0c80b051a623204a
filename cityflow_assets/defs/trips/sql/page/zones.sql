select
    trip_date as day,
    taxi_type::varchar as type,
    pickup_location_id as zone,
    trip_count as trips,
    total_amount as revenue,
    total_fare as fares
from reports.zone_daily

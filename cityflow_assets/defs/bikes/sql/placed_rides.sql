select
    rides.*,
    coalesce(origin.zone, pickup_zone) as start_zone,
    coalesce(destination.zone, dropoff_zone) as end_zone
from rides_with_own_zones as rides
left join station_zones as origin on origin.station_id = start_station_id
left join station_zones as destination on destination.station_id = end_station_id

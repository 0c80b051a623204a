-- Each ride's own positions, at the ends where it has no station.
select
    if(start_station_id is null, start_longitude, null) as start_longitude,
    if(start_station_id is null, start_latitude, null) as start_latitude,
    if(end_station_id is null, end_longitude, null) as end_longitude,
    if(end_station_id is null, end_latitude, null) as end_latitude
from cleaned_rides

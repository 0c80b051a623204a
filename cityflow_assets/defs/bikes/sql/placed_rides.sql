-- Where there is no station, the position stands for one.
select
    *,
    coalesce(start_station_id, start_longitude || ' ' || start_latitude) as start_place,
    coalesce(end_station_id, end_longitude || ' ' || end_latitude) as end_place
from file_rides

-- Older files spell a missing station NULL.
select * replace (
    nullif(start_station_id, 'NULL') as start_station_id,
    nullif(start_station_name, 'NULL') as start_station_name,
    nullif(end_station_id, 'NULL') as end_station_id,
    nullif(end_station_name, 'NULL') as end_station_name
)
from file_rides

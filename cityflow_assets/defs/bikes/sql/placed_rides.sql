-- Where there is no station, the position stands for one. Older files spell a missing station NULL.
with rides as (
    select * replace (
        nullif(start_station_id, 'NULL') as start_station_id,
        nullif(start_station_name, 'NULL') as start_station_name,
        nullif(end_station_id, 'NULL') as end_station_id,
        nullif(end_station_name, 'NULL') as end_station_name
    )
    from file_rides
)

select
    *,
    coalesce(start_station_id, start_longitude || ' ' || start_latitude) as start_place,
    coalesce(end_station_id, end_longitude || ' ' || end_latitude) as end_place
from rides

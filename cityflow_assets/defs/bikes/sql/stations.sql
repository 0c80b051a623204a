-- Newer files give each ride's own GPS fix, so a station is at the median of its rides' positions.
-- DuckDB's median holds every value in memory. Counting them by the metre takes the same memory for any number of rides.
with ends as not materialized (
    select start_station_id as station_id, start_longitude as longitude, start_latitude as latitude from cleaned_rides
    union all
    select end_station_id, end_longitude, end_latitude from cleaned_rides
),

axes as (
    select station_id, unnest([true, false]) as is_longitude, unnest([longitude, latitude]) as degrees
    from ends
    -- Zero stands for no position.
    where station_id is not null and longitude <> 0 and latitude <> 0 and abs(longitude) <= 180 and abs(latitude) <= 90
),

counted as (
    select station_id, is_longitude, min(degrees) as lowest, count(*) as rides
    from axes
    group by station_id, is_longitude, floor(degrees * 1e5)
),

upper_halves as (
    select station_id, is_longitude, lowest
    from counted
    window axis as (partition by station_id, is_longitude)
    qualify 2 * sum(rides) over (axis order by lowest) >= sum(rides) over axis
)

select
    station_id,
    min(lowest) filter (is_longitude) as longitude,
    min(lowest) filter (not is_longitude) as latitude
from upper_halves
group by station_id

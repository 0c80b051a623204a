-- Newer files give each ride's own GPS fix, so a station is where most of its rides say that it is.
with ends as (
    select start_place as place, start_longitude as longitude, start_latitude as latitude from placed_rides
    union all
    select end_place, end_longitude, end_latitude from placed_rides
)

select place, median(longitude) as longitude, median(latitude) as latitude
from ends
-- Zero stands for no position.
where longitude <> 0 and latitude <> 0 and abs(longitude) <= 180 and abs(latitude) <= 90
group by place

-- 264 and 265 are not places. With no rides, the join is empty and taxi trips are never scanned.
with rides as (
    select pickup_location_id, dropoff_location_id, pickup_datetime, duration_seconds
    from validated_bike_trips
    where pickup_location_id <> dropoff_location_id and pickup_location_id < 264 and dropoff_location_id < 264
),

journeys as (
    select true as by_bike, * from rides
    union all
    select false, pickup_location_id, dropoff_location_id, pickup_datetime, duration_seconds
    from validated_trips
    semi join (select distinct pickup_location_id, dropoff_location_id from rides)
        using (pickup_location_id, dropoff_location_id)
),

compared as (
    select
        pickup_location_id,
        dropoff_location_id,
        dayname(pickup_datetime) as weekday,
        case
            when hour(pickup_datetime) between 8 and 10 then '8-11'
            when hour(pickup_datetime) between 11 and 15 then '11-16'
            when hour(pickup_datetime) between 16 and 18 then '16-19'
            when hour(pickup_datetime) between 19 and 21 then '19-22'
            else '22-8'
        end as time_band,
        count(*) filter (not by_bike) as taxi_trip_count,
        count(*) filter (by_bike) as bike_trip_count,
        round(avg(duration_seconds) filter (not by_bike), 1) as taxi_avg_seconds,
        round(avg(duration_seconds) filter (by_bike), 1) as bike_avg_seconds
    from journeys
    group by all
    having taxi_trip_count > 0 and bike_trip_count > 0
)

select
    compared.*,
    coalesce(origin.zone, 'Zone ' || pickup_location_id)
        || ' to ' || coalesce(destination.zone, 'Zone ' || dropoff_location_id) as route,
    case
        when taxi_avg_seconds < bike_avg_seconds then 'taxi'
        when taxi_avg_seconds > bike_avg_seconds then 'bike'
        else 'tie'
    end as faster_mode
from compared
left join raw_zones as origin on origin.location_id = pickup_location_id
left join raw_zones as destination on destination.location_id = dropoff_location_id

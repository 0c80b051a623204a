/* ---
description: Average taxi and bike durations between two different zones that both serve, by weekday and time.
key: [pickup_location_id, dropoff_location_id, weekday, time_band]
columns:
  - {name: pickup_location_id, description: The start zone.}
  - {name: dropoff_location_id, description: The end zone.}
  - {name: route, description: The two zones' names.}
  - {name: weekday, description: "The day of the start, Monday to Sunday."}
  - {name: time_band, description: "The hours of the start, end excluded.",
     accepted_values: ["8-11", "11-16", "16-19", "19-22", "22-8"]}
  - {name: taxi_trip_count, type: BIGINT, description: Taxi and for-hire trips.}
  - {name: bike_trip_count, type: BIGINT, description: "Rides at this weekday and time; bike_route_daily has all."}
  - {name: taxi_avg_seconds, type: DOUBLE, description: The trips' average duration., non_negative: true}
  - {name: bike_avg_seconds, type: DOUBLE, description: The rides' average duration., non_negative: true}
  - {name: faster_mode, description: "taxi, bike or tie."}
--- */
-- 264 and 265 are not places. With no rides, the join is empty and taxi trips are never scanned.
with rides as (
    select pickup_location_id, dropoff_location_id, pickup_datetime, duration_seconds
    from validated.bike_trips
    where pickup_location_id <> dropoff_location_id and pickup_location_id < 264 and dropoff_location_id < 264
),

journeys as (
    select true as by_bike, * from rides
    union all
    select false, pickup_location_id, dropoff_location_id, pickup_datetime, duration_seconds
    from validated.trips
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
left join raw.zones as origin on origin.location_id = pickup_location_id
left join raw.zones as destination on destination.location_id = dropoff_location_id

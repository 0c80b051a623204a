-- borough_hourly is written with reports.zone_daily.
with sums as (
    select taxi_type, borough, isodow(trip_date) as weekday, pickup_hour, sum(trip_count) as trip_count
    from reports.borough_hourly
    group by all
),

days as (
    select taxi_type, isodow(trip_date) as weekday, count(distinct trip_date) as days_loaded
    from reports.borough_hourly
    group by all
)

select *, trip_count / days_loaded as avg_trips
from sums
join days using (taxi_type, weekday)

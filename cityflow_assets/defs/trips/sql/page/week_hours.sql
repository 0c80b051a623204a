with days as (
    select taxi_type, isodow(trip_date) - 1 as weekday, count(distinct trip_date) as day_count
    from payments
    group by all
),

sums as (
    select taxi_type, isodow(trip_date) - 1 as weekday, pickup_hour, sum(trip_count) as trip_count
    from hours
    group by all
)

-- Each type is averaged over its own days: a day on which it is not loaded must not lower the sum of all.
-- On a weekday that is loaded, an hour without trips is a zero, not a gap.
select coalesce(taxi_type::varchar, 'all'), pickup_hour, weekday, round(sum(coalesce(trip_count, 0) / day_count), 2)
from days
cross join range(24) as day_hours (pickup_hour)
left join sums using (taxi_type, weekday, pickup_hour)
group by pickup_hour, weekday, rollup (taxi_type)
order by all

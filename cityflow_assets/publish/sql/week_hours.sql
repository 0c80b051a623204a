with days as (
    select
        coalesce(taxi_type::varchar, 'all') as choice,
        isodow(trip_date) - 1 as weekday,
        count(distinct trip_date) as day_count
    from payments
    group by weekday, rollup (taxi_type)
),

sums as (
    select
        coalesce(taxi_type::varchar, 'all') as choice,
        isodow(trip_date) - 1 as weekday,
        pickup_hour,
        sum(trip_count) as trip_count
    from hours
    group by weekday, pickup_hour, rollup (taxi_type)
)

-- On a weekday that is loaded, an hour without trips is a zero, not a gap.
select choice, pickup_hour, weekday, round(coalesce(trip_count, 0) / day_count, 2)
from days
cross join range(24) as day_hours (pickup_hour)
left join sums using (choice, weekday, pickup_hour)
order by all

select
    coalesce(taxi_type::varchar, 'all') as choice,
    pickup_location_id::varchar,
    sum(trip_count),
    arg_max(zone, trip_date)
from zones
group by pickup_location_id, rollup (taxi_type)
order by all

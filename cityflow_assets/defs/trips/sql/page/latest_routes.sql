-- Only each type's busiest routes of each month are stored, so months cannot be added up.
with latest as (
    select taxi_type, date_trunc('month', max(trip_date)) as month
    from payments
    group by taxi_type
)

select *
from routes
semi join latest using (taxi_type, month)

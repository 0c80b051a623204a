with kept as (
    select trip_date, taxi_type, sum(trip_count) as trip_count
    from reports.payment_daily
    group by all
)

select
    *,
    coalesce(trip_count, 0) + sum(rejected_count) over (partition by trip_date, taxi_type) as read_count,
    rejected_count / read_count as reject_rate
from reports.rejections_daily
left join kept using (trip_date, taxi_type)

select
    trip_date as day,
    taxi_type::varchar as type,
    null as cause,
    trip_count as read,
    trip_count as kept,
    0 as rejected,
    0 as skipped
from reports.payment_daily
union all
select trip_date, taxi_type::varchar, replace(reason, '_', ' '), rejected_count, 0, rejected_count, 0
from reports.rejections_daily

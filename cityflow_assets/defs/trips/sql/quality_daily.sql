/* ---
description: Rejected rows by day, taxi type and reason, with their share of the rows read.
view: true
ranking: [reason, rejected_count]
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: reason}
  - {name: rejected_count}
  - {name: read_count, type: BIGINT, description: "The day's raw rows of this taxi type, kept or rejected."}
  - {name: reject_rate, type: DOUBLE, description: "This reason's share of them, 0 to 1."}
--- */
with kept as (
    select trip_date, taxi_type, sum(trip_count) as trip_count
    from reports.payment_daily
    group by all
)

select
    * exclude (trip_count),
    coalesce(trip_count, 0) + sum(rejected_count) over (partition by trip_date, taxi_type) as read_count,
    rejected_count / read_count as reject_rate
from reports.rejections_daily
left join kept using (trip_date, taxi_type)

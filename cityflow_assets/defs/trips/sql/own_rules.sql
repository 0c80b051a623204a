-- A user's rules judge only the trips that pass every shipped one, so that no refund is parted from its charge.
with shipped as materialized (from shipped_rejections)

from shipped
union all by name
select
    trip_date, taxi_type, source_row, pickup_datetime, dropoff_datetime, duration_seconds, pickup_location_id,
    dropoff_location_id, trip_distance, fare_amount, tip_amount, total_amount, reason
from judged_trips
anti join shipped using (taxi_type, source_row)
where reason is not null

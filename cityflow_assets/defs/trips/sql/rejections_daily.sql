select trip_date, taxi_type, reason, count(*) as rejected_count
from validated_rejected_trips
group by all
order by all

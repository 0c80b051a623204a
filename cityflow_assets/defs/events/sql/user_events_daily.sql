select event_date, user_id, count(*) as event_count
from validated_events
group by all

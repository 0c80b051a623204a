/* ---
description: Events by day and user.
day: event_date
key: [event_date, user_id]
reconciles: {event_count: row_count}
ranking: [user_id, event_count]
columns:
  - {name: event_date, description: The day of the events.}
  - {name: user_id}
  - {name: event_count, type: BIGINT, description: Events.}
--- */
select event_date, user_id, count(*) as event_count
from validated.events
group by all

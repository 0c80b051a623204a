type: cityflow_assets.components.FileSource
attributes:
  name: events
  description: Users' events, from files or an HTTP endpoint, counted by day.
  source: cityflow_assets.defs.events.source:EventFiles
  columns:
    - {name: event_date, type: DATE, aliases: [date, timestamp, event time, event timestamp, datetime, created at]}
    - {name: user_id, description: "The user, as text.", aliases: [user], required: true}
  date: event_date
  day: event_date

  layouts:
    - name: Mixpanel events
      headers: [event, properties.time, properties.distinct_id]
      columns: {date: properties.time, user_id: properties.distinct_id}
      received: properties.mp_processing_time_ms
    - name: Mixpanel events
      headers: [Event Name, Time, Distinct ID]
      columns: {date: Time, user_id: Distinct ID}
      received: mp_processing_time_ms
    - name: Amplitude events
      headers: [amplitude_id, event_time]
      columns: {date: event_time, user_id: [user_id, device_id, amplitude_id]}
      utc: true
    - &segment
      name: Segment events
      headers: [anonymousId, timestamp]
      columns: {date: timestamp, user_id: [userId, anonymousId]}
      utc: true
    - {<<: *segment, headers: [messageId, userId, timestamp]}
    - &ga4
      name: GA4 events
      headers: [user_pseudo_id, event_timestamp]
      columns: {date: [event_date, event_timestamp], user_id: [user_id, user_pseudo_id]}
    - {<<: *ga4, headers: [user_pseudo_id, event_date]}
    - name: Event log
      headers: [ts]
      columns: {date: [event_date, date, timestamp, event time, event timestamp, datetime, created at, ts]}

  reports:
    - sql: sql/user_events_daily.sql

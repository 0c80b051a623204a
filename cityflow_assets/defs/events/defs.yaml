type: cityflow_assets.components.FileSource
attributes:
  name: events
  description: Users' events, from files or an HTTP endpoint, counted by day.
  source: cityflow_assets.defs.events.source:EventFiles
  columns:
    - {name: event_date, type: DATE, aliases: [date, timestamp]}
    - {name: user_id, description: "The user, as text.", aliases: [user], required: true}
  date: event_date
  day: event_date

  reports:
    - name: user_events_daily
      description: Events by day and user.
      sql: sql/user_events_daily.sql
      day: event_date
      columns:
        - {name: event_date, type: DATE, description: The day of the events.}
        - {name: user_id, description: "The user, as text."}
        - {name: event_count, type: BIGINT, description: Events.}
      key: [event_date, user_id]
      reconciles: {event_count: row_count}
      ranking: [user_id, event_count]

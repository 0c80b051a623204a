- name: each user's events are counted by day
  given:
    validated.events:
      - {event_date: 2024-01-01, user_id: 007}
      - {event_date: 2024-01-01, user_id: 007}
      - {event_date: 2024-01-01, user_id: 7}
      - {event_date: 2024-01-02, user_id: 007}
  expect:
    - {event_date: 2024-01-01, user_id: 007, event_count: 2}
    - {event_date: 2024-01-01, user_id: 7, event_count: 1}
    - {event_date: 2024-01-02, user_id: 007, event_count: 1}

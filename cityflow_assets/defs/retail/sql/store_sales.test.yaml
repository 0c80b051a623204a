- name: an order counts once, and so does each line without an id
  given:
    validated.orders:
      - {order_date: 2024-01-01, store: North, order_id: A1, amount: 10}
      - {order_date: 2024-01-01, store: North, order_id: A1, amount: 5}
      - {order_date: 2024-01-01, store: North, amount: 2}
      - {order_date: 2024-01-01, store: NORTH, amount: -1}
  expect:
    - {order_date: 2024-01-01, store: North, order_count: 3, amount: 16}

- name: an order counts once, and so does each line without an id, but no refund
  given:
    validated.orders:
      - {order_date: 2024-01-01, store: North, order_id: A1, amount: 10}
      - {order_date: 2024-01-01, store: North, order_id: A1, amount: 5}
      - {order_date: 2024-01-01, store: North, amount: 2}
      - {order_date: 2024-01-01, store: NORTH, amount: -1}
      - {order_date: 2024-01-01, store: North, order_id: A0, amount: -4}
      - {order_date: 2024-01-01, store: North, order_id: A0, amount: 0}
      - {order_date: 2024-01-01, store: North, order_id: A2, amount: 0}
  expect:
    - {order_date: 2024-01-01, store: North, order_count: 3, amount: 12}

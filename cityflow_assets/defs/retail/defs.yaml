type: cityflow_assets.components.FileSource
attributes:
  name: retail
  description: Shops' order exports, summed by store.
  table: orders
  columns:
    - name: order_date
      type: DATE
      aliases: [date, invoice date, sale date, sales date, transaction date, purchase date, ordered at, created at,
        timestamp, datetime]
    - name: order_id
      description: The order's id, which all its lines share. It may be missing.
      aliases: [invoice id, invoice no, invoice number, invoice, order no, order number, order, transaction id,
        receipt id, receipt no, receipt]
    - name: store
      description: The store, as the file spells it.
      aliases: [branch, store name, shop, outlet, store id, branch id, shop id]
      required: true
      ignore_case: true
    - name: amount
      type: DECIMAL(18,4)
      description: The line's amount; negative for a refund.
      aliases: [total, total amount, line total, order total, sales, sales amount, revenue]
      required: true
  date: order_date
  day: order_date
  key: [store, order_id]
  key_spans_rows: true
  scope: store
  totals: [amount]

  reports:
    - name: validated.store_sales
      description: Sales by day and store, from which reports.store_daily takes one spelling for each store.
      helper: true
      sql: sql/store_sales.sql
      day: order_date
      columns:
        - &order_date {name: order_date, type: DATE, description: The day of the orders.}
        - {name: store, description: The store's commonest spelling on that day.}
        - &order_count
          {name: order_count, type: BIGINT, description: Orders. A line without an id counts as one., non_negative: true}
        - &amount {name: amount, type: "DECIMAL(38,4)", description: Sales less refunds.}
      reconciles: {amount: amount}
    - name: store_daily
      description: Orders and sales by day and store.
      view: true
      sql: sql/store_daily.sql
      day: order_date
      columns:
        - *order_date
        - &store {name: store, description: "The store, in its commonest spelling."}
        - *order_count
        - *amount
      key: [order_date, store]
      totals: [order_count, amount]
      ranking: [store, amount]
    - name: store_totals
      description: Orders and sales by store, over all days.
      view: true
      sql: sql/store_totals.sql
      columns: [*store, *order_count, *amount]
      key: [store]
      totals: [order_count, amount]
      ranking: [store, amount]

  exports:
    store_totals.csv: {sql: sql/store_amounts.sql}
    summary.txt: {sql: sql/store_amounts.sql, title: store totals}

type: cityflow_assets.components.FileSource
attributes:
  name: retail
  description: Shops' order exports, summed by store.
  table: orders
  columns:
    - name: order_date
      type: DATE
      aliases: [date, invoice date, sale date, sales date, transaction date, purchase date, ordered at, created at,
        created date, timestamp, datetime]
    - name: order_id
      description: The order's id, which all its lines share. It may be missing.
      aliases: [invoice id, invoice no, invoice number, invoice, order no, order number, order, transaction id,
        receipt id, receipt no, receipt]
    - name: store
      description: The store, as the file spells it.
      aliases: [branch, store name, shop, outlet, store id, branch id, shop id]
      vague_name: true
      required: true
      ignore_case: true
    - name: amount
      type: DECIMAL(18,4)
      description: The line's amount; negative for a refund.
      aliases: [total, total amount, line total, order total, sales, sales amount, revenue, total price, total value,
        total sales, total revenue, line amount, extended price, sum]
      vague_name: true
      required: true
  date: order_date
  day: order_date
  key: [store, order_id]
  key_spans_rows: true
  scope: store
  totals: [amount]
  one_currency: true

  layouts:
    - name: Shopify orders
      headers: [Name, Created at, Total, Lineitem quantity]
      columns: {date: Created at, order_id: [Name, plus Id], store: Location, amount: [Total, minus Refunded Amount]}
      defaults: {store: web}
      skip:
        - {reason: a further line of its order, header: [Total, Financial Status], when: [""]}
        - {reason: an abandoned checkout, header: Financial Status, when: [""]}
        - {reason: the payment was voided or expired, header: Financial Status, when: [voided, expired]}
    - name: Square items
      headers: [Date, Item, Qty, Gross Sales, Net Sales, Transaction ID]
      columns: {date: Date, order_id: Transaction ID, store: Location, amount: Net Sales}
      defaults: {store: Square}
    - name: Square transactions
      headers: [Date, Gross Sales, Net Sales, Total Collected, Transaction ID]
      columns: {date: Date, order_id: Transaction ID, store: Location, amount: [Net Sales, plus Partial Refunds]}
      defaults: {store: Square}
      skip:
        - {reason: the payment was voided, header: Transaction Status, when: [Voided]}
    - &stripe
      name: Stripe payments
      headers: [id, Converted Amount, Converted Amount Refunded, Converted Currency, Status]
      columns:
        date: &created [Created date (UTC), Created (UTC)]
        order_id: id
        amount: [Converted Amount, minus Converted Amount Refunded]
        currency: Converted Currency
      defaults: {store: Stripe}
      skip:
        - {reason: the payment was refunded in full, header: Status, when: [Refunded]}
        - reason: the payment did not succeed
          header: Status
          unless: [Paid, Succeeded, Partially refunded, partially_refunded]
        - {reason: the payment was not captured, header: Captured, when: ["false"]}
    - <<: *stripe
      headers: [id, Amount, Amount Refunded, Currency, Status]
      columns: {date: *created, order_id: id, amount: [Amount, minus Amount Refunded]}
    - name: Toast orders
      headers: [Order Id, "Order #", Opened, Amount, Voided]
      columns: {date: Opened, order_id: ["Order #", plus Opened], store: Location, amount: Amount}
      defaults: {store: Toast}
      date_order: month-first
      skip:
        - {reason: the order was voided, header: Voided, when: ["true"]}
    - name: Toast items
      headers: [Order Id, "Order #", Order Date, Menu Item, Net Price, "Void?"]
      columns: {date: Order Date, order_id: ["Order #", plus Order Date], store: Location, amount: Net Price}
      defaults: {store: Toast}
      date_order: month-first
      skip:
        - {reason: the item was voided, header: "Void?", when: ["true"]}
    - name: WooCommerce orders
      headers: [Date, "Order #", Status, Items sold]
      columns: {date: Date, order_id: "Order #", amount: [Net sales, N. Revenue]}
      defaults: {store: WooCommerce}
      skip:
        - {reason: the order was not paid, header: Status, when: [pending, failed, cancelled, checkout-draft, trash]}
    - name: Etsy orders
      headers: [Sale Date, Order ID, Order Value, Order Total]
      columns: {date: Sale Date, order_id: Order ID, amount: Order Total}
      defaults: {store: Etsy}
      date_order: month-first
    - name: Etsy order items
      headers: [Sale Date, Order ID, Listing ID, Item Total]
      columns: {date: Sale Date, order_id: Order ID, amount: Item Total}
      defaults: {store: Etsy}
      date_order: month-first
    - name: Etsy payments
      headers: [Payment ID, Order ID, Gross Amount, Order Date, Refund Amount]
      columns: {date: Order Date, order_id: Order ID, amount: [Gross Amount, minus Refund Amount]}
      defaults: {store: Etsy}
      date_order: month-first
    - &amazon
      name: Amazon orders
      headers: [amazon-order-id, purchase-date, item-price]
      columns: {date: purchase-date, order_id: [amazon-order-id, order-id], store: sales-channel, amount: item-price}
      defaults: {store: Amazon}
      version: last-updated-date
      utc: true
      skip:
        - {reason: the order was cancelled, header: order-status, when: [Cancelled, Canceled]}
        - {reason: the item was cancelled, header: item-status, when: [Cancelled, Canceled]}
        - {reason: the item has no price yet, header: item-price, when: [""]}
    - {<<: *amazon, headers: [order-item-id, purchase-date, payments-date, item-price]}
    - name: Amazon transactions
      headers: [date/time, settlement id, type, order id, product sales]
      columns:
        date: date/time
        order_id: order id
        store: [marketplace, store]
        # The rebates include free shipping, so without its credit they would be taken off the products.
        amount: [product sales, plus shipping credits, plus postage credits, plus gift wrap credits,
          plus promotional rebates]
        currency: marketplace
      defaults: {store: Amazon}
      skip:
        - reason: neither an order nor a refund
          header: type
          unless: [Order, Refund, Chargeback Refund, A-to-z Guarantee Claim, A-to-z Guarantee Refund]

  reports:
    - sql: sql/store_sales.sql
    - sql: sql/store_daily.sql
    - sql: sql/store_totals.sql

  exports:
    store_totals.csv: {sql: sql/store_amounts.sql}
    summary.txt: {sql: sql/store_amounts.sql, title: store totals}

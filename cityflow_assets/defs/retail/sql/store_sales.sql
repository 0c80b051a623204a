/* ---
name: validated.store_sales
description: Sales by day and store, from which reports.store_daily takes one spelling for each store.
helper: true
day: order_date
reconciles: {amount: amount}
columns:
  - {name: order_date, description: The day of the orders.}
  - {name: store, description: The store's commonest spelling on that day.}
  - {name: order_count, type: BIGINT, description: "Orders, without refunds. A line without an id is one.", non_negative: true}
  - {name: amount, type: "DECIMAL(38,4)", description: Sales less refunds.}
--- */
with spellings as (
    select order_date, store, count(*) as line_count, sum(amount) as amount
    from validated.orders
    group by all
),

-- Lines that only take money back are a refund, and no order.
orders as (
    select
        order_date,
        lower(store) as store_key,
        if(is_id(order_id), (max(amount) > 0 or min(amount) = 0)::int, count(*) filter (amount >= 0)) as order_count
    from validated.orders
    group by order_date, store_key, order_id
),

counts as (
    select order_date, store_key, sum(order_count) as order_count
    from orders
    group by all
)

select
    spellings.order_date,
    arg_max(store, (line_count, store)) as store,
    any_value(order_count) as order_count,
    sum(amount) as amount
from spellings
join counts on counts.order_date = spellings.order_date and store_key = lower(store)
group by spellings.order_date, lower(store)

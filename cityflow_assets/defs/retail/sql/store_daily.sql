/* ---
description: Orders and sales by day and store.
view: true
day: order_date
key: [order_date, store]
totals: [order_count, amount]
ranking: [store, amount]
columns:
  - {name: order_date}
  - {name: store, description: "The store, in its commonest spelling."}
  - {name: order_count, non_negative: true}
  - {name: amount}
--- */
-- A view, so that a store has the same name on every day whichever days were loaded first.
with spellings as (
    select store, sum(order_count) as order_count from validated.store_sales group by store
),

store_names as (
    select lower(store) as store_key, arg_max(store, (order_count, store)) as store from spellings group by all
)

select order_date, store_names.store, order_count, amount
from validated.store_sales as sales
join store_names on store_key = lower(sales.store)

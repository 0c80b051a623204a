/* ---
description: Orders and sales by store, over all days.
view: true
key: [store]
totals: [order_count, amount]
ranking: [store, amount]
columns:
  - {name: store}
  - {name: order_count, non_negative: true}
  - {name: amount}
--- */
select store, sum(order_count) as order_count, sum(amount) as amount
from reports.store_daily
group by store

select store, sum(order_count) as order_count, sum(amount) as amount
from reports.store_daily
group by store

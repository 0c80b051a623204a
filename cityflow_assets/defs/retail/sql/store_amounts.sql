select store, amount::decimal(38, 2) as amount
from reports.store_totals
order by store

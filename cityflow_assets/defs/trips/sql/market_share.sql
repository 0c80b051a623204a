/* ---
description: Each company's share of a month's trips and revenue, among the taxi types that are loaded.
view: true
ranking: [company, trip_count]
columns:
  - {name: month}
  - {name: taxi_type}
  - {name: company}
  - {name: trip_count}
  - {name: total_fare}
  - {name: total_amount}
  - {name: avg_fare}
  - {name: trip_share, type: DOUBLE, description: "Its share of the month's trips of all types, 0 to 1."}
  - {name: trip_share_of_type, type: DOUBLE, description: "Its share of the month's trips of its own type, 0 to 1."}
  - {name: revenue_share, type: DOUBLE, description: "Its share of the month's total_amount, 0 to 1; null for fhv."}
  - {name: days_loaded}
  - {name: is_complete, description: False if any of the month's taxi types is only partly loaded.}
--- */
select
    companies.*,
    companies.total_fare / companies.trip_count as avg_fare,
    companies.trip_count / sum(companies.trip_count) over whole_month as trip_share,
    companies.trip_count / types.trip_count as trip_share_of_type,
    companies.total_amount / nullif(sum(companies.total_amount) over whole_month, 0) as revenue_share,
    days_loaded,
    bool_and(is_complete) over whole_month as is_complete
from reports.company_monthly as companies
join reports.monthly_totals as types using (month, taxi_type)
window whole_month as (partition by month)

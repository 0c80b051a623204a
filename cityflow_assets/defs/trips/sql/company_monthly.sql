/* ---
description: Trips and revenue by month, taxi type and company.
totals: [trip_count, total_fare, total_amount]
columns:
  - {name: month, type: DATE, description: The month's first day.}
  - {name: taxi_type}
  - {name: company, description: "The high-volume service, fhv's dispatching base, or else the taxi type."}
  - {name: trip_count, type: BIGINT, description: Billed trips.}
  - {name: total_fare, type: "DECIMAL(18,2)", description: "Their fares, in dollars; null for fhv, which reports no money."}
  - {name: total_amount, type: "DECIMAL(18,2)", description: "What their passengers paid, in dollars."}
--- */
with sums as (
    select taxi_type, company, count(*) as trip_count, sum(fare_amount) as total_fare, sum(total_amount) as total_amount
    from validated.trips
    group by all
)

select $month as month, * replace (coalesce(company, taxi_type::varchar) as company)
from sums
order by all

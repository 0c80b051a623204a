/* ---
description: Tips by month and taxi type, on card payments only, since cash tips are not recorded.
view: true
ranking: [month, total_tip]
columns:
  - {name: month}
  - {name: taxi_type}
  - {name: trip_count, description: Trips paid by card.}
  - {name: total_fare}
  - {name: total_tip}
  - {name: avg_tip, type: "DECIMAL(18,4)", description: "The tip per trip, in dollars."}
  - {name: tip_rate, type: DOUBLE, description: Tips divided by fares.}
  - {name: days_loaded}
  - {name: is_complete}
--- */
with cards as (
    select
        date_trunc('month', trip_date) as month,
        taxi_type,
        sum(trip_count) as trip_count,
        sum(total_fare) as total_fare,
        sum(total_tip) as total_tip
    from reports.payment_daily
    where payment_type = 'credit_card'
    group by all
)

select
    cards.*,
    cards.total_tip / cards.trip_count as avg_tip,
    cards.total_tip / nullif(cards.total_fare, 0) as tip_rate,
    days_loaded,
    is_complete
from cards
join reports.monthly_totals using (month, taxi_type)

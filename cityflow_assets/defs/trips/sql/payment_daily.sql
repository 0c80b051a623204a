/* ---
description: Trips and revenue by day, taxi type and payment type.
day: trip_date
key: [trip_date, taxi_type, payment_type]
totals: [trip_count, total_fare, total_amount]
ranking: [payment_type, trip_count]
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: payment_type, description: How the trips were paid.}
  - {name: payment_type_id}
  - {name: trip_count, type: BIGINT, description: Billed trips.}
  - {name: total_fare, type: "DECIMAL(18,2)", description: "Their fares, in dollars; null for fhv, which reports no money."}
  - {name: avg_fare, type: "DECIMAL(18,4)", description: "The fare per trip, in dollars."}
  - {name: total_tip, type: "DECIMAL(18,2)", description: "Their recorded tips, in dollars."}
  - {name: total_amount, type: "DECIMAL(18,2)", description: "What their passengers paid, in dollars."}
--- */
with sums as (
    select
        trip_date,
        taxi_type,
        payment_type_name as payment_type,
        count(*) as trip_count,
        sum(fare_amount) as total_fare,
        sum(tip_amount) as total_tip,
        sum(total_amount) as total_amount
    from validated.trips
    group by all
)

select sums.*, total_fare / trip_count as avg_fare, payment_type_id
from sums
left join raw.payment_types on payment_type_name = payment_type
order by trip_date, taxi_type, payment_type

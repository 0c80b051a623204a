/* ---
description: Trips that end at JFK, LaGuardia or Newark, by day and taxi type.
day: trip_date
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: dropoff_location_id}
  - {name: trip_count, type: BIGINT, description: Billed trips.}
  - {name: total_fare, type: "DECIMAL(18,2)", description: "Their fares, in dollars; null for fhv, which reports no money."}
  - {name: total_tip, type: "DECIMAL(18,2)", description: "Their recorded tips, in dollars."}
  - {name: total_amount, type: "DECIMAL(18,2)", description: "What their passengers paid, in dollars."}
--- */
select
    trip_date,
    taxi_type,
    dropoff_location_id,
    count(*) as trip_count,
    sum(fare_amount) as total_fare,
    sum(tip_amount) as total_tip,
    sum(total_amount) as total_amount
from validated.trips
where dropoff_location_id in (1, 132, 138)
group by all
order by all

/* ---
description: Trips and revenue by day, taxi type and pickup zone.
day: trip_date
key: [trip_date, taxi_type, pickup_location_id]
totals: [trip_count, total_fare, total_amount]
ranking: [zone, trip_count]
columns:
  - {name: trip_date}
  - {name: taxi_type}
  - {name: pickup_location_id}
  - {name: borough, description: The pickup zone's borough; Unknown without the zone lookup.}
  - {name: zone, description: The zone's name; its id without the zone lookup.}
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
        pickup_location_id,
        count(*) as trip_count,
        sum(fare_amount) as total_fare,
        sum(tip_amount) as total_tip,
        sum(total_amount) as total_amount
    from validated.trips
    group by all
)

select
    sums.*,
    total_fare / trip_count as avg_fare,
    coalesce(borough, 'Unknown') as borough,
    coalesce(zone, 'Zone ' || pickup_location_id) as zone
from sums
left join raw.zones on location_id = pickup_location_id
order by trip_date, taxi_type, pickup_location_id

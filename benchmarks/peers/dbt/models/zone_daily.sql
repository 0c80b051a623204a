with totals as (
    select
        trip_date,
        pickup_location_id,
        count(*) as trip_count,
        sum(fare_amount) as total_fare,
        avg(fare_amount) as avg_fare,
        sum(tip_amount) as total_tip,
        sum(total_amount) as total_amount
    from {{ ref("validated_trips") }}
    where trip_date between date '{{ env_var("FIRST_DAY") }}' and date '{{ env_var("LAST_DAY") }}'
    group by trip_date, pickup_location_id
)

select totals.*, zones.Borough as borough, zones.Zone as zone
from totals
left join read_csv('landing/trips/taxi_zone_lookup.csv') as zones
    on zones.LocationID = totals.pickup_location_id

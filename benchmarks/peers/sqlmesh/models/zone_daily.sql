model (
    name reports.zone_daily,
    kind incremental_by_time_range (time_column trip_date),
    audits (not_null(columns := (trip_date, pickup_location_id)))
);

with totals as (
    select
        trip_date,
        pickup_location_id,
        count(*) as trip_count,
        sum(fare_amount) as total_fare,
        avg(fare_amount) as avg_fare,
        sum(tip_amount) as total_tip,
        sum(total_amount) as total_amount
    from validated.trips
    where trip_date between @start_date and @end_date
    group by trip_date, pickup_location_id
)

select totals.*, zones.Borough::text as borough, zones.Zone::text as zone
from totals
left join read_csv('landing/trips/taxi_zone_lookup.csv') as zones
    on zones.LocationID = totals.pickup_location_id

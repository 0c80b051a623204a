-- Synthetic reports as large as the city's, in place of those of some days: every zone and hour has trips every day.
create or replace temp table days as
select day::date as trip_date, taxi_type, scale
from generate_series(getvariable('first_day'), getvariable('last_day'), interval 1 day) as series (day)
cross join (values ('yellow', 1.0), ('green', 0.3), ('fhvhv', 3.0), ('fhv', 1.0)) as types (taxi_type, scale);

create or replace temp table months as
select distinct date_trunc('month', trip_date)::date as month, taxi_type, scale from days;

create or replace temp macro trips(usual) as (1 + usual * (0.6 + 0.8 * random()))::bigint;
create or replace temp macro dollars(taxi_type, trip_count, usual) as
    if(taxi_type = 'fhv', null, trip_count * usual * (0.9 + 0.2 * random()));

delete from reports.zone_daily where trip_date in (select trip_date from days);
insert into reports.zone_daily by name
select
    *,
    dollars(taxi_type, trip_count, 19) as total_fare,
    dollars(taxi_type, 1, 19) as avg_fare,
    dollars(taxi_type, trip_count, 3) as total_tip,
    dollars(taxi_type, trip_count, 28) as total_amount
from (
    select trip_date, taxi_type, location_id as pickup_location_id, borough, zone,
        trips(scale * 6000 / (1 + hash(location_id) % 265) ** 0.7) as trip_count
    from days, raw.zones
)
order by all;

delete from reports.payment_daily where trip_date in (select trip_date from days);
insert into reports.payment_daily by name
select
    *,
    dollars(taxi_type, trip_count, 19) as total_fare,
    dollars(taxi_type, 1, 19) as avg_fare,
    dollars(taxi_type, trip_count, 3) as total_tip,
    dollars(taxi_type, trip_count, 28) as total_amount
from (
    select trip_date, taxi_type, payment_type_name as payment_type, payment_type_id,
        trips(scale * 40000 / (1 + payment_type_id)) as trip_count
    from days, raw.payment_types
    where taxi_type in ('yellow', 'green') or payment_type_name = 'unknown'
)
order by all;

delete from reports.borough_hourly where trip_date in (select trip_date from days);
insert into reports.borough_hourly by name
select trip_date, taxi_type, borough, pickup_hour, trips(scale * 60 * (3 + pickup_hour)) as trip_count
from days, (select distinct borough from raw.zones), range(24) as hours (pickup_hour)
order by all;

delete from reports.airport_dropoffs where trip_date in (select trip_date from days);
insert into reports.airport_dropoffs by name
select trip_date, taxi_type, unnest([1, 132, 138]) as dropoff_location_id, trips(scale * 1500) as trip_count
from days
order by all;

delete from reports.rejections_daily where trip_date in (select trip_date from days);
insert into reports.rejections_daily by name
select trip_date, taxi_type, reason, trips(scale * 300) as rejected_count
from days, unnest(['duplicate', 'excessive_duration', 'negative_duration', 'reversal', 'reversed']) as reasons (reason)
order by all;

delete from reports.route_monthly where month in (select month from months);
insert into reports.route_monthly by name
select
    month,
    taxi_type,
    route_rank,
    'Synthetic route' as route,
    1 + 2 * route_rank as pickup_location_id,
    1 + hash(month, route_rank) % 263 as dropoff_location_id,
    trips(scale * 30000 / route_rank ** 0.5) as trip_count
from months, range(1, 101) as ranks (route_rank)
order by all;

delete from reports.company_monthly where month in (select month from months);
insert into reports.company_monthly by name
select month, taxi_type, format('{} {:05}', taxi_type, number) as company, trips(scale * 400000 / number) as trip_count
from months, range(1, 701) as companies (number)
where taxi_type = 'fhv' or number = 1
order by all;

update meta.loads
set row_count = (select count(*) from raw.zones)
where table_name = 'reports.zone_daily' and day in (select trip_date from days);

update meta.loads
set row_count = (select 24 * count(distinct borough) from raw.zones)
where table_name = 'reports.borough_hourly' and day in (select trip_date from days);

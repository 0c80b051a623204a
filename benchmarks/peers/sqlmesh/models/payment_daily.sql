model (
    name reports.payment_daily,
    kind incremental_by_time_range (time_column trip_date),
    audits (not_null(columns := (trip_date, payment_type)))
);

select
    trip_date,
    payment_type,
    count(*) as trip_count,
    sum(fare_amount) as total_fare,
    avg(fare_amount) as avg_fare
from validated.trips
where trip_date between @start_date and @end_date
group by trip_date, payment_type

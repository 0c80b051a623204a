select try_cast(pickup_datetime as date) as trip_date, *, $month as source_month
from file_rows
where pickup_datetime is null or pickup_datetime < $month or pickup_datetime >= $next_month

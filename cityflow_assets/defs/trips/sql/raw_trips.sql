select pickup_datetime::date as trip_date, * exclude (source_file)
from file_rows
where pickup_datetime >= $first_day and pickup_datetime < $last_day + 1

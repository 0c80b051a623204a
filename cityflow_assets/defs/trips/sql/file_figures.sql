-- A trip file's figures by day. A usable row has what the trip rules need, and does not end before it begins.
select
    pickup_datetime::date::varchar as day,
    count(*) as row_count,
    count_if(taxi_type = 'fhv' or dropoff_datetime >= pickup_datetime and fare_amount + total_amount is not null)::bigint,
    coalesce(sum(fare_amount), 0)::double,
    coalesce(sum(total_amount), 0)::double,
    -- Reading every column shows a damaged page now, before the file takes another's place.
    if($reads_everything, bit_xor(hash(*columns(*))), 0)
from file_rows
where pickup_datetime >= $month and pickup_datetime < $next_month
group by 1

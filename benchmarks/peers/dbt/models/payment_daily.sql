select
    trip_date,
    payment_type,
    count(*) as trip_count,
    sum(fare_amount) as total_fare,
    avg(fare_amount) as avg_fare
from {{ ref("validated_trips") }}
where trip_date between date '{{ env_var("FIRST_DAY") }}' and date '{{ env_var("LAST_DAY") }}'
group by trip_date, payment_type

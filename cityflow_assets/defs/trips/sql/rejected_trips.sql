-- The trip rules. Ranking every row within its group would be slow, so one pass over five columns
-- first finds the groups that can have more than one row, and only those are ranked.
with judged as not materialized (
    select
        *,
        case
            when taxi_type <> 'fhv' and (dropoff_datetime is null or fare_amount is null or total_amount is null)
                then 'missing_value'
            when unreadable_value is not null then 'unreadable_value'
            when duration_seconds < 0 then 'negative_duration'
            when duration_seconds > $max_trip_hours * 3600 then 'excessive_duration'
            when trip_distance < 0 or trip_distance > $max_trip_miles then 'implausible_distance'
            when total_amount < 0 then 'reversal'
        end as broken_rule,
        hash(pickup_datetime, dropoff_datetime, abs(fare_amount)) as group_hash
    from timed_trips
),

repeated as (
    select group_hash
    from judged
    where taxi_type <> 'fhv'
    group by group_hash
    having count(*) > 1
),

suspects as materialized (
    select * exclude (group_hash)
    from judged
    where broken_rule is not null or group_hash in (from repeated)
),

grouped as (
    select
        *,
        row(*columns(* exclude (source_row))) as whole_row,
        count(broken_rule) over same_trip as reversals,
        count(*) filter (broken_rule is null) over (same_trip order by source_row) as charge_number
    from suspects
    where coalesce(broken_rule, 'reversal') = 'reversal' and taxi_type <> 'fhv'
    window same_trip as (
        partition by
            taxi_type, pickup_datetime, dropoff_datetime, pickup_location_id, dropoff_location_id, abs(fare_amount)
    )
),

duplicates as (
    select taxi_type, source_row, 'duplicate' as reason
    from grouped
    where broken_rule is null and charge_number > reversals
    qualify row_number() over (
        partition by
            taxi_type, pickup_datetime, dropoff_datetime, pickup_location_id, dropoff_location_id, abs(fare_amount),
            -- Two for-hire trips can share all of that, so they must match in every column.
            if(taxi_type = 'fhvhv', whole_row, null)
        order by source_row
    ) > 1
),

reasons as (
    select taxi_type, source_row, broken_rule as reason from suspects where broken_rule is not null
    union all
    select taxi_type, source_row, 'reversed' from grouped where broken_rule is null and charge_number <= reversals
    union all
    from duplicates
)

select
    trip_date, taxi_type, source_row, pickup_datetime, dropoff_datetime, reason, duration_seconds,
    pickup_location_id, dropoff_location_id, trip_distance, fare_amount, tip_amount, total_amount, unreadable_value
from suspects
join reasons using (taxi_type, source_row)
order by taxi_type, source_row

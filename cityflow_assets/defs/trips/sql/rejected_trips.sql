-- The trip rules. Ranking every row within its group would be slow, so a sort of short hashes first
-- finds the few rows that may share a group, and only those are ranked, on the real key.
with judged as not materialized (
    select
        trip_date, taxi_type, source_row, pickup_datetime, dropoff_datetime, duration_seconds,
        pickup_location_id, dropoff_location_id, trip_distance, fare_amount, tip_amount, total_amount,
        unreadable_value,
        case
            when taxi_type <> 'fhv' and (dropoff_datetime is null or fare_amount is null or total_amount is null)
                then 'missing_value'
            when unreadable_value is not null then 'unreadable_value'
            when duration_seconds < 0 then 'negative_duration'
            when duration_seconds > $max_trip_hours * 3600 then 'excessive_duration'
            when trip_distance < 0 or trip_distance > $max_trip_miles then 'implausible_distance'
            when total_amount < 0 then 'reversal'
        end as broken_rule,
        (hash(pickup_datetime, dropoff_datetime, abs(fare_amount)) >> 32)::uinteger as group_hash,
        -- Two for-hire trips can share times, zones and fare, so duplicates must match in every column.
        -- The test of $parts spares other types the scan of them all.
        if(list_contains($parts, 'fhvhv') and taxi_type = 'fhvhv', row(*columns(* exclude (source_row))), null)
            as whole_row
    from timed_trips
),

repeated as (
    select group_hash
    from judged
    where taxi_type <> 'fhv'
    qualify group_hash = lag(group_hash) over (order by group_hash)
),

suspects as materialized (
    select *
    from judged
    where broken_rule is not null or group_hash in (from repeated)
),

ranked as (
    select
        *,
        dense_rank() over (
            order by
                taxi_type, pickup_datetime, dropoff_datetime, pickup_location_id, dropoff_location_id,
                abs(fare_amount)
        ) as group_number
    from suspects
    where coalesce(broken_rule, 'reversal') = 'reversal' and taxi_type <> 'fhv'
),

-- Each reversal cancels the group's first charge that is not yet cancelled.
charges as (
    select
        taxi_type, source_row, group_number, whole_row,
        count(*) filter (broken_rule is null) over (partition by group_number order by source_row)
            <= count(broken_rule) over (partition by group_number) as is_reversed
    from ranked
    qualify broken_rule is null
),

reasons as (
    select taxi_type, source_row, broken_rule as reason from suspects where broken_rule is not null
    union all
    select taxi_type, source_row, 'reversed' from charges where is_reversed
    union all
    select taxi_type, source_row, 'duplicate'
    from charges
    where not is_reversed
    qualify row_number() over (partition by group_number, whole_row order by source_row) > 1
)

select * exclude (broken_rule, group_hash, whole_row)
from suspects
join reasons using (taxi_type, source_row)
order by taxi_type, source_row

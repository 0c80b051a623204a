-- The trip rules. Grouping every row would be slow, so only the few rows with a repeated hash are
-- grouped, on the real key.
with judged as not materialized (
    select
        trip_date, taxi_type, source_row, pickup_datetime, dropoff_datetime, duration_seconds,
        pickup_location_id, dropoff_location_id, trip_distance, fare_amount, tip_amount, total_amount,
        unreadable_value, is_fhv, group_hash,
        case
            when (duration_seconds is null or fare_amount is null or total_amount is null) and not is_fhv
                then 'missing_value'
            when unreadable_value is not null then 'unreadable_value'
            when duration_seconds < 0 then 'negative_duration'
            when duration_seconds > $max_trip_hours * 3600 then 'excessive_duration'
            when trip_distance < 0 or trip_distance > $max_trip_miles then 'implausible_distance'
            when total_amount < 0 then 'reversal'
        end as broken_rule
    from timed_trips
),

suspects as materialized (
    select *
    from judged
    where broken_rule is not null or group_hash in (from repeated_hashes)
),

-- Each reversal cancels the group's first charge that is not yet cancelled.
groups as materialized (
    select
        taxi_type,
        list_sort(list(source_row) filter (broken_rule is null)) as charges,
        count(broken_rule) as reversals
    from suspects
    where coalesce(broken_rule, 'reversal') = 'reversal' and not is_fhv
    group by
        taxi_type, pickup_datetime, dropoff_datetime, pickup_location_id, dropoff_location_id, abs(fare_amount)
    having count(*) > 1
),

-- A group is named by its first charge.
rival_charges as materialized (
    select taxi_type, charges[1] as group_id, unnest(charges[reversals + 1:]) as source_row
    from groups
    where len(charges) > reversals + 1
),

-- Early meters recorded no seconds, so different cabs share times, zones and fare, and even the distance.
cab_charges as (
    select
        taxi_type, source_row, group_id, trip_distance,
        if(
            pickup_datetime = date_trunc('minute', pickup_datetime)
            and dropoff_datetime = date_trunc('minute', dropoff_datetime),
            total_amount, null
        ) as total_if_whole_minutes
    from suspects
    join rival_charges using (taxi_type, source_row)
    where taxi_type <> 'fhvhv'
),

-- Two high-volume trips can share times, zones and fare, so a duplicate must match in every column.
fhvhv_charges as (
    select taxi_type, source_row, row(*columns(raw_trips.* exclude (source_row))) as whole_row
    from raw_trips
    semi join (from rival_charges where taxi_type = 'fhvhv') using (taxi_type, source_row)
    where list_contains($parts, 'fhvhv')
),

reasons as (
    select taxi_type, source_row, broken_rule as reason from suspects where broken_rule is not null
    union all
    select taxi_type, unnest(charges[:reversals]), 'reversed' from groups
    union all
    select taxi_type, source_row, 'duplicate'
    from cab_charges
    qualify row_number() over (
        partition by taxi_type, group_id, trip_distance, total_if_whole_minutes order by source_row
    ) > 1
    union all
    select taxi_type, source_row, 'duplicate'
    from fhvhv_charges
    qualify row_number() over (partition by whole_row order by source_row) > 1
)

select * exclude (is_fhv, broken_rule, group_hash)
from suspects
join reasons using (taxi_type, source_row)
order by taxi_type, source_row

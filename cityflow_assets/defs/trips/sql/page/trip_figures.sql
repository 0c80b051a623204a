with kept as (
    select
        coalesce(taxi_type::varchar, 'all') as choice,
        min(trip_date) as first_day,
        max(trip_date) as last_day,
        count(distinct trip_date) as day_count,
        sum(trip_count) as trips,
        sum(total_amount) as revenue,
        -- Trips without money, as fhv's are, must not lower the average.
        sum(total_fare) / sum(trip_count) filter (total_fare is not null) as avg_fare,
        sum(total_tip) filter (payment_type = 'credit_card')
            / nullif(sum(total_fare) filter (payment_type = 'credit_card'), 0) as tip_rate
    from payments
    group by rollup (taxi_type)
    having trips > 0
),

rejected as (
    select coalesce(taxi_type::varchar, 'all') as choice, sum(rejected_count) as rejected
    from rejections
    group by rollup (taxi_type)
)

select kept.*, coalesce(rejected, 0) as rejected
from kept
left join rejected using (choice)
order by choice != 'all', trips desc, choice

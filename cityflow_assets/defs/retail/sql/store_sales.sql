with spellings as (
    select order_date, store, count(*) as line_count, sum(amount) as amount
    from validated_orders
    group by all
),

orders as (
    select order_date, lower(store) as store_key, order_id, count(*) as line_count
    from validated_orders
    group by all
),

counts as (
    select order_date, store_key, sum(if(is_id(order_id), 1, line_count)) as order_count
    from orders
    group by all
)

select
    spellings.order_date,
    arg_max(store, (line_count, store)) as store,
    any_value(order_count) as order_count,
    sum(amount) as amount
from spellings
join counts on counts.order_date = spellings.order_date and store_key = lower(store)
group by spellings.order_date, lower(store)

with spellings as (
    select order_date, store, count(*) as line_count, count(order_id) as lines_with_id, sum(amount) as amount
    from validated_orders
    group by all
),

ids as (
    select order_date, lower(store) as store_key, count(distinct order_id) as id_count
    from validated_orders
    group by all
)

select
    spellings.order_date,
    arg_max(store, (line_count, store)) as store,
    id_count + sum(line_count - lines_with_id) as order_count,
    sum(amount) as amount
from spellings
join ids on ids.order_date = spellings.order_date and store_key = lower(store)
group by spellings.order_date, store_key, id_count

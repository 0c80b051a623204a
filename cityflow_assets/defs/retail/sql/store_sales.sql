with spellings as (
    select order_date, store, count(*) as line_count, count(order_id) as lines_with_id, sum(amount) as amount
    from validated_orders
    group by all
),

ids as (
    select order_date, store_key, count(*) as id_count
    from (select distinct order_date, lower(store) as store_key, order_id from validated_orders)
    where order_id is not null
    group by all
)

select
    spellings.order_date,
    arg_max(store, (line_count, store)) as store,
    coalesce(any_value(id_count), 0) + sum(line_count - lines_with_id) as order_count,
    sum(amount) as amount
from spellings
left join ids on ids.order_date = spellings.order_date and store_key = lower(store)
group by spellings.order_date, lower(store)

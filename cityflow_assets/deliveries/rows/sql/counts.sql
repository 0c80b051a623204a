-- For each delivery, its `Contents.counts`.
select
    source_delivery,
    source_member,
    row_day::varchar,
    count(*) filter (not is_replaced),
    coalesce(sum(source_row) filter (not is_replaced), 0)
from marked
group by source_delivery, source_member, row_day
order by all

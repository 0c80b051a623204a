-- For each file, its `Contents.counts`.
select
    file_index,
    source_member,
    row_day::varchar,
    count(*) filter (not is_replaced),
    coalesce(sum(source_row) filter (not is_replaced), 0)
from marked
group by file_index, source_member, row_day
order by all

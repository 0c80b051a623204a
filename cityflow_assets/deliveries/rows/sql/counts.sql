-- For each file, its `Contents.counts`.
select
    file_index,
    source_member,
    _day::varchar,
    count(*) filter (not _is_replaced),
    coalesce(sum(source_row) filter (not _is_replaced), 0)
from marked
group by file_index, source_member, _day
order by all

-- Each change that a delivery has made to the sources. Its name comes first, then those loaded along with it.
select
    [pipeline || ' ' || id for id in list_prepend(delivery, coalesce(together_with, []))] as names,
    read_as = 'mistake' as is_taken_back,
    pipeline, file, changed_at, first_day, last_day
from meta.history
where list_contains($sources, table_name) and delivery is not null
order by changed_at

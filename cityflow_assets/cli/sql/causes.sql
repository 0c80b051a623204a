select
    cause,
    sum(row_count) as cause_count,
    arg_min(place, position),
    arg_min(value, position, 3) filter (value is not null)
from reasons
group by cause
order by cause_count desc, cause

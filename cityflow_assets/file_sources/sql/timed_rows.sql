select untimed.*, epoch(time_of_day)::integer // $seconds_per_step as time_of_day
from untimed
left join times
    on $numbers[times.file_index::integer + 1] = source_delivery
    and times.source_member is not distinct from untimed.source_member
    and times.source_line = untimed.source_line

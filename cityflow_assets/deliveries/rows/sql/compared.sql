-- Every row of both sides. Rows outside the shared days are all unmatched, so they are read from that table.
from on_shared_days
union all
select * exclude (has_twin) from unmatched where day not between $first_shared_day and $last_shared_day

-- Every row of both sides. Those of the other days are held only once, since they are all unmatched.
from on_shared_days
union all
select * exclude (has_twin) from unmatched where day not between $first_shared_day and $last_shared_day

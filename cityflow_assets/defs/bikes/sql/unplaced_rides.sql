select *, null as start_zone, null as end_zone
from cleaned_rides

select group_hash
from timed_trips
where not is_fhv

select location_id::varchar, borough
from raw.zones
where borough is not null
order by location_id

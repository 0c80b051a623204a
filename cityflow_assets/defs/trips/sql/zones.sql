select location_id, borough, zone, service_zone
from lookup

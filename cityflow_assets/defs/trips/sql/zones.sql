select
    if(problem is null, location_id, error('line ' || source_line || ': ' || problem)) as location_id,
    borough,
    zone,
    service_zone
from lookup

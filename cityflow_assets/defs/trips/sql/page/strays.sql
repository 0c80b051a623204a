select source_month as day, taxi_type::varchar as type, 1 as stray
from raw.stray_trips

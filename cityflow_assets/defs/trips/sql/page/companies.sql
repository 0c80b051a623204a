select month as day, taxi_type::varchar as type, company, trip_count as trips
from reports.company_monthly

select routes.*, routes.trip_count / months.trip_count as trip_share, days_loaded, is_complete
from reports.route_monthly as routes
join reports.monthly_totals as months using (month, taxi_type)

/* ---
description: Each month's 100 busiest routes by taxi type, with their share of its trips.
view: true
ranking: [route, trip_count]
columns:
  - {name: month}
  - {name: taxi_type}
  - {name: route_rank}
  - {name: route}
  - {name: pickup_location_id}
  - {name: dropoff_location_id}
  - {name: trip_count}
  - {name: trip_share, type: DOUBLE, description: "The route's share of the taxi type's trips in the month, 0 to 1."}
  - {name: days_loaded}
  - {name: is_complete}
--- */
select routes.*, routes.trip_count / months.trip_count as trip_share, days_loaded, is_complete
from reports.route_monthly as routes
join reports.monthly_totals as months using (month, taxi_type)

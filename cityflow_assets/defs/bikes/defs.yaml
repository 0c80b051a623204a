type: cityflow_assets.components.FileSource
attributes:
  name: bikes
  description: Citi Bike rides in the shape of taxi trips, and how the two compare.
  table: bike_trips
  source: cityflow_assets.defs.bikes.source:RideFiles
  # A month is published some weeks after it ends.
  lag_days: 60
  columns:
    - {name: pickup_datetime, type: TIMESTAMP, description: When the ride began., aliases: [started_at, starttime],
       required: true}
    - {name: dropoff_datetime, type: TIMESTAMP, description: When it ended., aliases: [ended_at, stoptime],
       required: true}
    - {name: duration_seconds, type: BIGINT, description: Real time elapsed between the two., computed: true}
    - {name: pickup_location_id, type: SMALLINT, computed: true,
       description: "The start station's taxi zone; 265 outside all zones, 264 if unknown."}
    - {name: dropoff_location_id, type: SMALLINT, description: The same for the end station., computed: true}
    - {name: start_station_id, description: "The start station's id, as text."}
    - {name: start_station_name, description: Its name.}
    - {name: start_latitude, type: DOUBLE, description: Where the ride began., aliases: [start_lat, start_station_latitude]}
    - {name: start_longitude, type: DOUBLE, description: Where the ride began.,
       aliases: [start_lng, start_station_longitude]}
    - {name: end_station_id, description: "The end station's id, as text; null if the bike was not docked."}
    - {name: end_station_name, description: Its name.}
    - {name: end_latitude, type: DOUBLE, description: Where the ride ended., aliases: [end_lat, end_station_latitude]}
    - {name: end_longitude, type: DOUBLE, description: Where the ride ended., aliases: [end_lng, end_station_longitude]}
    - {name: rider_type, description: "Member or casual, in the file's words.", aliases: [member_casual, usertype]}
    - {name: bike_id, description: "The bike, in the older layout."}
    - {name: ride_id, description: "Citi Bike's id; in the older layout, the bike and the two times."}
  date: pickup_datetime
  day: trip_date
  key: [ride_id]
  rules:
    negative_duration: duration_seconds < 0
    excessive_duration: duration_seconds > 24 * 3600

  reports:
    - sql: sql/bike_daily.sql
    - sql: sql/bike_route_daily.sql
    - sql: sql/taxi_vs_bike.sql

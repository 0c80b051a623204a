"""New York taxi and for-hire trips, from the Taxi & Limousine Commission's monthly files."""

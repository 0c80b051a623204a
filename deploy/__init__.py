"""What it takes to run CityFlow on several machines."""

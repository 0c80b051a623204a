"""CityFlow: daily files into reports you can trust."""

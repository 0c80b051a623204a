"""The trips pipeline as users of other tools would write it, timed beside CityFlow."""

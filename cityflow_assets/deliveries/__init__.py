"""What each file that arrives means, and the record of that in the landing folder."""

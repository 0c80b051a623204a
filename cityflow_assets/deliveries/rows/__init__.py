"""A file source's deliveries, which are compared row by row."""

"""`cityflow trace`: from a report's rows back to the lines of the files."""

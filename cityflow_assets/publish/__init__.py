"""What leaves the warehouse: the files in `published/`, and exports."""

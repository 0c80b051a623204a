"""Shows pipelines to Dagster: their assets and checks, the IO manager, and the driver of runs."""

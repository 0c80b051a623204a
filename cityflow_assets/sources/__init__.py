"""Downloads, archives and file readers. Nothing here imports Dagster."""

"""One folder per pipeline. Pipelines meet only through their tables."""

"""A pipeline from a `defs.yaml`: read files, compare them as deliveries, write tables."""

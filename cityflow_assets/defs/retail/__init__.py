"""The retail pipeline, declared in defs.yaml."""

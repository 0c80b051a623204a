"""The bikes pipeline, declared in defs.yaml."""

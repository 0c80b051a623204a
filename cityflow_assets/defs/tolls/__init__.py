"""The tolls pipeline, declared in defs.yaml."""

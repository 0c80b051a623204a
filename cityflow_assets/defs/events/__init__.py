"""The events pipeline, declared in defs.yaml."""

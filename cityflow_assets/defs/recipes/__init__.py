"""The recipes pipeline, declared in defs.yaml."""

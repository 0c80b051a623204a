"""Works out the plan, which is how each table differs from a fresh build, and applies it. Dagster is not imported."""

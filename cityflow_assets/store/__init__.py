"""The DuckDB file, a draft of any store, and what every store shares."""

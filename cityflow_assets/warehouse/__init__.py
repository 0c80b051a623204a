"""The DuckDB file, the ledger in it, and a draft of either store."""

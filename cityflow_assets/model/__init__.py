"""What a pipeline is declared with: tables, checks and queries. No Dagster, and no stored data."""

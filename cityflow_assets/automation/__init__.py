"""What the Dagster daemon does unattended: sensors, the schedule and mail."""

"""Displays of the plan and of what applying it has changed: status, history, trace and dry runs."""

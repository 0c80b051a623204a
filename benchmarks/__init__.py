"""Measurements of whole commands on synthetic data. Everything they write goes to benchmarks/work."""

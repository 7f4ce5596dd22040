"""Simulated assets, so that every method can be tried with no data."""

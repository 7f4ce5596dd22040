"""Reads what earlier versions stored. No other code knows their formats."""

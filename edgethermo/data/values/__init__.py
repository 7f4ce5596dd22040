"""Finds the readings among the cells, whose they are, and which are good."""

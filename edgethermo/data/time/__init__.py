"""Finds the time of each row, and the ticks that the rows suggest."""

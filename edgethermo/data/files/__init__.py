"""Finds the table in a file, a workbook or a data frame."""

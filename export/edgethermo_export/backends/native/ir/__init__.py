"""The forms that a program takes on its way to C: cells, typed expressions, maps and code."""

"""From a program's nodes and operators to maps and calls."""

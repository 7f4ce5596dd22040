"""Prints C. Nothing outside this folder writes any, and nothing reads it."""

"""Runs built code, natively or under emulation, to check its answers and to measure it."""

"""Runs a compiled bundle on a device, with the standard library alone."""

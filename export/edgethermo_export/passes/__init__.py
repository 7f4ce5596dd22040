"""Rewrites of a program that every back end and the reference then share."""

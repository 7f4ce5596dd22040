"""The product's physics: one lumped thermal network, how it is fitted, and how a program runs it."""

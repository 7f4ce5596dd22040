"""The program, what it means, and the back ends that compile it."""

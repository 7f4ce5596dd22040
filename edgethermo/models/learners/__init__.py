"""The quick learners, and the rolling validation on which `auto` and the simple families choose."""

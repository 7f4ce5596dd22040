"""Everything that turns signals into predictions: the families, their learners, and imported models."""

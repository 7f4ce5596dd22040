"""A device's root folder, and what puts a release into it."""

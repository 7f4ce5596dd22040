"""Change-only data: historians and home automation store a value only when it has moved."""

"""From times and named readings to ticks, and from outputs to text."""

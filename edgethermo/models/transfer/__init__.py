"""From a simulated table and a few measurements to a model of the real device."""

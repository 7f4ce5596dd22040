"""From a history of measurements to a temperature model running on a field device."""

"""Board descriptions, start-up code and service files. Data only."""

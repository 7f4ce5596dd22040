"""Many assets from one file, with a folder for each job: `build`, `deploy`, `collect` and `review`."""

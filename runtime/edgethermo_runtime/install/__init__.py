"""Sets a device up from the folder that `edgethermo deploy` makes."""

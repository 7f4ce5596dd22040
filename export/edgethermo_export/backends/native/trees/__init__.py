"""A forest as tables, in each of the layouts that the kernels walk."""

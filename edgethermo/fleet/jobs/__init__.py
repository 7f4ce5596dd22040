"""The work on one asset, which runs in a process apart, here or on a cluster."""

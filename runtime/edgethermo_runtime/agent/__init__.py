"""The live agent: readings come in from sources, and results go out to sinks.

An `asset` turns readings into results, and does no I/O. The `hub` holds the assets and commits their work to
the `store`. The `service` joins the hub to the `protocols`, each of which is one folder.
"""

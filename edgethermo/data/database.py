"""DuckDB, which splits text into cells and parses times."""

from functools import cache

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    """A connection of the caller's own, to a shared database: starting one takes longer than a small file."""
    connection = _database().cursor()
    connection.execute("set enable_progress_bar = false")
    return connection


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect()

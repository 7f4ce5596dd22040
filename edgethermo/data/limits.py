"""The sizes past which reading stops at once, with a message, before memory runs out."""

from edgethermo_runtime.errors import BadInput

FILE_BYTES = 4 << 30
"""Of text, after decompression."""
WORKBOOK_BYTES = 1 << 30
"""After decompression. A workbook takes far more memory than its text would."""
LINE_BYTES = 1 << 20
COLUMNS = 4096
"""Also the limit on the signals of a tag/value export."""
CELLS = 250_000_000
"""In one table, and again in ticks times channels."""
TICKS = 20_000_000
RUNS = 10_000


def require_table_fits(origin: str, rows: int, columns: int) -> None:
    if columns > COLUMNS:
        raise BadInput(f"{origin} has {columns:,} columns; the limit is {COLUMNS:,}. Export fewer signals.")
    if rows * columns > CELLS:
        raise BadInput(
            f"{origin} has {rows * columns:,} cells; the limit is {CELLS:,}. "
            "Export fewer signals, or a shorter time."
        )


def require_bytes_fit(origin: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadInput(f"{origin} holds more than {limit >> 30} GiB. Split it, or save it as Parquet.")

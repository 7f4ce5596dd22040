"""Work on long columns side by side. numpy and Arrow leave the interpreter free while they compute."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = min(4, os.cpu_count() or 1)
"""Each holds copies of a column, so more would cost memory."""
LONG = 100_000
"""The rows from which threads gain anything."""


def each(function: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    if rows < LONG:
        return list(map(function, items))
    with ThreadPoolExecutor(THREADS) as threads:
        return list(threads.map(function, items))

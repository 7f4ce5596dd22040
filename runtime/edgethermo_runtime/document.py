"""What `--json` prints, in every command: one JSON document, whether the command succeeds or fails."""

import json
import os
import sys
from collections.abc import Iterable
from typing import Any

from edgethermo_runtime.errors import Failure


class Document:
    """Set `content`, or `extend` a list that is too long to hold, and then `close` it."""

    def __init__(self) -> None:
        self.content: Any = {}
        self._sink = sys.stdout
        self._separator: str | None = None

    def extend(self, key: str, items: Iterable[str]) -> None:
        """Prints these JSON texts at once, a line each, in the list that is the document's first `key`."""
        if self._separator is None:
            self._sink.write(f"{{{json.dumps(key)}: [")
            self._separator = "\n"
        for item in items:
            self._sink.write(self._separator + item)
            self._separator = ",\n"
        self._sink.flush()

    def close(self, failure: Failure | None = None) -> None:
        """A list has no place for the `error`, so its entries have to say which of them failed."""
        content = self.content
        if failure and isinstance(content, dict):
            content = content | {"error": failure._asdict()}
        # Reading the text back turns NaN and infinity, which JSON lacks, into null.
        text = json.dumps(json.loads(json.dumps(content, default=os.fspath), parse_constant=lambda _: None))
        if self._separator is not None:
            text = "\n]" + ", " * bool(content) + text[1:]
        print(text, file=self._sink, flush=True)

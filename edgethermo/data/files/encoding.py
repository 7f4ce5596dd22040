"""From a file's bytes to its text."""

import codecs
import itertools
import re
from collections.abc import Iterator

import chardetng_py
import webencodings

from edgethermo.data.table import ReadLog
from edgethermo_runtime.errors import BadInput

_EXAMINED = 1 << 18


def decoded(blocks: Iterator[bytes], encoding: str | None, log: ReadLog) -> Iterator[str]:
    """Plain ASCII shows no encoding. In an export that is sorted by tag, the first ° may come very late."""
    log.facts["encoding"] = "utf-8"
    for block in blocks:
        if not encoding and block.isascii() and b"\x1b" not in block:
            yield block.decode()
            continue
        encoding = encoding or _detected(block)
        try:
            "".encode(encoding)
        except LookupError:
            raise BadInput(f"--encoding {encoding} is not a text encoding. Try utf-8 or cp1252.") from None
        codec = webencodings.Encoding(encoding.lower(), codecs.lookup(encoding))
        texts, codec = webencodings.iter_decode(itertools.chain([block], blocks), codec)
        log.facts["encoding"] = codec.name
        yield from texts


def _detected(block: bytes) -> str:
    first = next(re.finditer(rb"[\x1b\x80-\xff]", block)).start()
    lines = block[block.rfind(b"\n", 0, first) + 1 :][:_EXAMINED]
    # The domain breaks ties in favour of Windows-1252: a lone ° or ³ passes for a letter in any code page.
    return str(chardetng_py.detect(lines[: lines.rfind(b"\n") + 1] or lines, allow_utf8=True, tld=b"de"))

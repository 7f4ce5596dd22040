"""Built engines, kept between starts. A Jetson takes minutes over a build, and a bad engine can crash it."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgethermo_runtime.disk import write_durably

FORMAT_VERSION = 1
KEPT_FILES = 32


class Cached(NamedTuple):
    engine: bytes | None = None
    news: str | None = None
    """Why there is no engine although there was one, or why this one replaced another."""


class EngineCache:
    """One net's place in the cache: a line of JSON, then the engine. A cache that cannot be used is empty.

    `take` moves the file aside and `keep` moves it back, so an engine that crashes is not met twice.
    An engine that `install` has built in `releases` is copied in, so that the agent need not build it again.
    """

    def __init__(self, net: bytes, fingerprint: str, releases: Path) -> None:
        folder = os.environ.get("CACHE_DIRECTORY", "").partition(":")[0] or "~/.cache/edgethermo"
        self._folder = Path(os.path.expanduser(folder), "engines")
        self._path = self._folder / f"{hashlib.sha256(net).hexdigest()}.engine"
        self._on_trial, self._news = self._path.with_suffix(".trial"), self._path.with_suffix(".news")
        self._fingerprint, self._installed = fingerprint, releases / "engines" / self._path.name

    def take(self) -> Cached:
        try:
            self._require_private()
            self._adopt()
            if not self._path.exists():
                return Cached(news="did not survive its last trial" if self._on_trial.exists() else None)
            self._path.replace(self._on_trial)
            header, _, engine = self._on_trial.read_bytes().partition(b"\n")
            if header != self._header(engine):
                return Cached(news=self._fault(header))
            news = self._news.read_text(errors="replace") if self._news.exists() else None
            self._news.unlink(missing_ok=True)
            return Cached(engine, news)
        except OSError:
            return Cached()

    def keep(self) -> None:
        """Puts back the engine that `take` gave, which has passed."""
        with suppress(OSError):
            self._on_trial.replace(self._path)
            self._path.touch()

    def store(self, engine: bytes, news: str | None) -> None:
        """Raises OSError if it cannot. The next `take` gives `news` once, since builds happen in a child."""
        self._require_private()
        write_durably(self._path, self._header(engine) + b"\n" + engine)
        self._on_trial.unlink(missing_ok=True)
        if news:
            self._news.write_text(news)
        for old in sorted(self._folder.iterdir(), key=os.path.getmtime)[:-KEPT_FILES]:
            old.unlink()

    def _adopt(self) -> None:
        with suppress(OSError):
            own = max(
                (path.stat().st_mtime for path in (self._path, self._on_trial) if path.exists()), default=0
            )
            trusted = all(_is_private(path, 0) for path in (self._installed, self._installed.parent))
            if trusted and self._installed.stat().st_mtime > own:
                write_durably(self._path, self._installed.read_bytes())

    def _header(self, engine: bytes) -> bytes:
        digest = hashlib.sha256(engine).hexdigest()
        return json.dumps(
            {"format_version": FORMAT_VERSION, "for": self._fingerprint, "sha256": digest}
        ).encode()

    def _fault(self, header: bytes) -> str:
        with suppress(ValueError, LookupError, TypeError):
            if (other := json.loads(header)["for"]) != self._fingerprint:
                return f"was for {other!r}"
        return "was damaged"

    def _require_private(self) -> None:
        """An engine is machine code, so it comes only from a folder that nobody else can write."""
        self._folder.mkdir(0o755, parents=True, exist_ok=True)
        if not _is_private(self._folder):
            raise PermissionError(f"{self._folder} must belong to this user, and be writable by no other")


def _is_private(path: Path, *owners: int) -> bool:
    status = path.lstat() if owners else path.stat()
    return status.st_uid in (os.geteuid(), *owners) and not status.st_mode & 0o022

"""How each asset ended, as its folder records it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from edgethermo.fleet.jobs.job import RUNNING, Built, digest
from edgethermo_export.atomic import atomic_file, atomic_folder
from edgethermo_runtime.bundle import Bundle, signing
from edgethermo_runtime.errors import BadInput

FORMAT_VERSION = 1
RECORD = "asset.json"
NOT_IN_EFFECT = "Its new settings or version are not in effect, since they did worse. `--rebuild` takes them."

Trial = Literal["must beat", "must match", None]
"""What a new model has to do against the running one. The second follows a change of settings or version."""


@dataclass(frozen=True)
class Score:
    output: str
    model: str
    mae: float | None
    baseline: str | None
    baseline_mae: float | None
    coverage: float | None

    @property
    def gain(self) -> float | None:
        """The share of the baseline's error that the model removes."""
        return 1 - self.mae / self.baseline_mae if self.mae is not None and self.baseline_mae else None


@dataclass(frozen=True)
class AssetOutcome:
    asset: str
    status: Literal["built", "kept", "unchanged", "failed"]
    reason: str | None = None
    """Why it failed, or what its bundle lacks."""
    bundle: Path | None = None
    """After a failure, the bundle of an earlier run, if there is one."""
    verified: bool = False
    signed: bool = False
    release: int | None = None
    part: str | None = None
    """The part of the history that the scores are from."""
    scores: tuple[Score, ...] = ()
    log: str = field(default="", repr=False)
    """The end of a failed asset's log."""
    verdict: str | None = None
    """After a retraining, why the new model was taken or the running one kept."""


class AssetFolder:
    """`NAME.etb`, `model/`, `build.log` and the record, which are replaced together or not at all."""

    def __init__(self, output: Path, name: str) -> None:
        self.name, self.path = name, output / name
        self.bundle = self.path / f"{name}.etb"

    def failed(self, reason: str, log: str = "") -> AssetOutcome:
        return AssetOutcome(
            self.name, "failed", reason, self.bundle if self.bundle.is_file() else None, log=log[-2000:]
        )

    def running(self) -> dict[str, Path]:
        """The record and the model of the last build, by their names in a job."""
        files = [self.path / RECORD, *sorted((self.path / "model").rglob("*"))]
        return {
            f"{RUNNING}/{path.relative_to(self.path).as_posix()}": path
            for path in files
            if path.is_file() and path.suffix != ".html"
        }

    def record(self) -> dict[str, Any]:
        """Of the last build. Empty unless its bundle is whole and its model is there."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            record: dict[str, Any] = json.loads((self.path / RECORD).read_bytes())
            self._outcome(record)
            is_whole = (record["format_version"], record["sha256"]) == (FORMAT_VERSION, digest(self.bundle))
            if is_whole and (self.path / "model").is_dir():
                return record
        return {}

    def reuse(self, record: dict[str, Any], key: Path | None) -> AssetOutcome:
        """The outcome of the last build, which a new key signs again."""
        if key and record["key"] != digest(key):
            with atomic_file(self.bundle) as draft:
                draft.write_bytes(signing.sign(self.bundle.read_bytes(), key))
            record |= {"key": digest(key), "sha256": digest(self.bundle)}
            self._write(record)
        return replace(self._outcome(record), status="unchanged")

    def keep(self, built: Built, fingerprint: str, trial: Trial, key: Path | None) -> AssetOutcome:
        """The running model stays, and the same data will not be tried again."""
        tried = {"fingerprint": fingerprint, "verdict": built.verdict, "is_outdated": trial == "must match"}
        self._write(record := self.record() | tried)
        return replace(self.reuse(record, key), status="kept")

    def _write(self, record: Mapping[str, Any]) -> None:
        with atomic_file(self.path / RECORD) as draft:
            draft.write_text(json.dumps(record, indent=1), encoding="utf-8")

    def store(
        self, built: Built, fingerprint: str, recipe: str, key: Path | None, formerly: Sequence[str]
    ) -> AssetOutcome:
        with atomic_folder(self.path, RECORD) as draft:
            bundle = draft / self.bundle.name
            bundle.write_bytes(built.bundle)
            release = Bundle(bundle, label=str(self.bundle)).manifest.release
            if key:
                bundle.write_bytes(signing.sign(built.bundle, key))
            for name, content in built.model.items():
                path = (draft / "model" / name).resolve()
                if not path.is_relative_to(draft.resolve() / "model"):
                    raise BadInput(f"The worker sent a file, {name!r}, that is no part of a model.")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            record = {
                "format_version": FORMAT_VERSION,
                "fingerprint": fingerprint,
                "recipe": recipe,
                "normal": built.normal,
                "verdict": built.verdict,
                "sha256": digest(bundle),
                "key": key and digest(key),
                "release": release,
                "not_run": built.not_run,
                "part": built.metrics.get("part"),
                "scores": [asdict(_score(name, built.metrics)) for name in built.metrics["outputs"]],
            }
            (draft / "build.log").write_text(built.log, encoding="utf-8")
            (draft / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")
        for name in formerly:
            (self.path / f"{name}.etb").unlink(missing_ok=True)
        return self._outcome(record)

    def _outcome(self, record: Mapping[str, Any]) -> AssetOutcome:
        not_run = record["not_run"] and f"Its check was not run: {record['not_run']}."
        return AssetOutcome(
            self.name,
            "built",
            reason=" ".join(filter(None, [not_run, record.get("is_outdated") and NOT_IN_EFFECT])) or None,
            bundle=self.bundle,
            verified=record["not_run"] is None,
            signed=record["key"] is not None,
            release=record["release"],
            part=record["part"],
            verdict=record.get("verdict"),
            scores=tuple(Score(**score) for score in record["scores"]),
        )


def _score(output: str, metrics: Mapping[str, Any]) -> Score:
    scores = metrics["outputs"][output]
    model = metrics["details"].get("chosen", {}).get(output, metrics["family"])
    baseline = scores["baselines"].get(scores["baseline"], {})
    return Score(output, model, scores["mae"], scores["baseline"], baseline.get("mae"), scores["coverage"])

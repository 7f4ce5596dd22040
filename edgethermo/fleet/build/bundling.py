"""The worker process. It takes one asset after another, so that the libraries load only once.

Jobs arrive pickled on standard input, and answers leave on standard output. It ends when its input does.
"""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from edgethermo.fleet.jobs.job import Built, Job
from edgethermo_runtime.errors import EdgethermoError
from edgethermo_runtime.version import __version__


def work(job: Job) -> Built:
    """Does a job in the current folder. Each task loads only its own libraries."""
    if job.version != __version__:
        return Built(f"The worker has edgethermo {__version__}. Install the caller's, {job.version}, there.")
    for name, content in job.files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    if job.task == "build":
        return build(job)
    from edgethermo.fleet.review.examination import examine

    return Built(examination=examine(job.asset))


def build(job: Job) -> Built:
    """Trains and exports. Export runs every check that `verify` does."""
    from edgethermo.fleet.build.retraining import retrain
    from edgethermo_export.exporting import export

    shipping, config = job.asset.shipping, job.asset.config
    trained, verdict, normal = retrain(job.asset, job.contested)
    if trained is None:
        return Built(kept=True, verdict=verdict)
    exported = export(
        trained.path,
        f"{job.asset.name}.etb",
        target=config.get("target", "host"),
        backend=shipping.backend,
        release=shipping.release,
        float16=shipping.float16,
        int8=shipping.int8,
        asset=job.asset.identity,
    )
    for line in (*exported.warnings, *exported.checks):
        print(line, file=sys.stderr)
    files = [path for path in trained.path.rglob("*") if path.is_file()]
    return Built(
        bundle=exported.path.read_bytes(),
        model={path.relative_to(trained.path).as_posix(): path.read_bytes() for path in files},
        metrics=trained.metrics,
        verdict=verdict,
        normal=normal._replace(releases=[*normal.releases, exported.release])._asdict(),
        not_run=next((check.detail for check in exported.checks if not check.acceptable), None),
    )


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Whatever a library prints joins the log, and cannot spoil an answer.
    jobs, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    while jobs.peek(1):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                built = work(pickle.load(jobs))
            except EdgethermoError as error:
                built = Built(str(error))
            except Exception as error:
                traceback.print_exc()
                built = Built(f"An unexpected {type(error).__name__}: {error!s:.300}")
        sys.stdout.flush()
        pickle.dump(built, answers)
        answers.flush()


if __name__ == "__main__":
    serve()

"""What runs in a worker process. It takes one asset after another, so that the libraries load only once."""

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

from edgethermo.fleet.jobs.job import Built, Job
from edgethermo_runtime.errors import EdgethermoError
from edgethermo_runtime.version import __version__


def start(log: Path, parent: int) -> None:
    """Whatever a library prints goes to the log, which outlasts a crash."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with log.open("ab") as file:
        for descriptor in 1, 2:
            os.dup2(file.fileno(), descriptor)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """loky leaves a process waiting for jobs when its parent is killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def work(job: Job) -> Built:
    if job.version != __version__:
        return Built(f"The worker has edgethermo {__version__}. Install the caller's, {job.version}, there.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        try:
            for name, content in job.files.items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_bytes(content)
            return job.task(job.asset)
        except EdgethermoError as error:
            return Built(str(error))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return Built(f"An unexpected {type(error).__name__}: {error!s:.300}")
        finally:
            sys.stdout.flush()

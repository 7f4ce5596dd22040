"""Where jobs run: in warm processes, on this machine or on those of a Dask cluster.

Either way an asset is built in a process apart, so a crash or a hang costs that asset alone.
"""

import multiprocessing
import os
import re
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import loky

from edgethermo.data.durations import format_duration
from edgethermo.fleet.jobs import worker
from edgethermo.fleet.jobs.job import Built, Job
from edgethermo_runtime.errors import BadInput

JOBS_PER_PROCESS = 100
"""Then a fresh process takes over, which bounds whatever the libraries leak."""
PATIENCE_S = 60
"""How long a cluster may have no workers."""
_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_ENVIRONMENT |= {"PYTHONIOENCODING": "utf-8", "PYTHONSAFEPATH": "1"}


class Workers(Protocol):
    width: int
    """How many threads should call `run` at once."""

    def run(self, job: Job) -> Built: ...

    def close(self) -> None: ...


class _Process:
    """An executor of one process, since loky gives up all of an executor's jobs when one process dies."""

    def __init__(self) -> None:
        self.wear, self._scratch = 0.0, tempfile.TemporaryDirectory(prefix="edgethermo-")
        self._log = Path(self._scratch.name, "log")
        environment = _ENVIRONMENT | {"TMPDIR": self._scratch.name}
        self._executor = loky.ProcessPoolExecutor(
            1, initializer=worker.start, initargs=[self._log, os.getpid()], env=environment
        )

    def run(self, job: Job) -> Built:
        self._log.write_bytes(b"")
        try:
            built: Built = self._executor.submit(worker.work, job).result(job.timeout_s)
            self.wear += job.wear
        except TimeoutError:
            built = Built(f"It took over {format_duration(job.timeout_s)}. Raise its `timeout`.")
            self.wear = JOBS_PER_PROCESS
        except loky.BrokenProcessPool as error:
            status = int(found[1]) if (found := re.search(r"\((-?\d+)\)", str(error))) else 1
            cause = f"signal {-status}" if status < 0 else f"status {status}"
            built = Built(f"Its worker process ended with {cause}. It may have run out of memory.")
            self.wear = JOBS_PER_PROCESS
        return replace(built, log=self._log.read_text(encoding="utf-8", errors="replace")[-20_000:])

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)
        self._scratch.cleanup()


class LocalWorkers:
    """A process for each thread that calls `run`."""

    def __init__(self, width: int) -> None:
        self.width, self._is_closed = width, False
        self._processes: dict[int, _Process] = {}

    def run(self, job: Job) -> Built:
        if self._is_closed:
            return Built("The run was stopped.")
        thread = threading.get_ident()
        process = self._processes.get(thread) or self._processes.setdefault(thread, _Process())
        built = process.run(job)
        if process.wear >= JOBS_PER_PROCESS:
            self._processes.pop(thread).close()
        return built

    def close(self) -> None:
        self._is_closed = True
        for process in list(self._processes.values()):
            process.close()


_ON_THIS_WORKER = LocalWorkers(1)


def _run_on_cluster(job: Job) -> Built:
    # Dask makes its workers daemons, which Python would not let start a process.
    multiprocessing.current_process().daemon = False
    return _ON_THIS_WORKER.run(job)


def workers_for(scheduler: str | None, width: int | None, most: int | None = None) -> Workers:
    """On this machine, the default is one for each core, up to `most`."""
    if width is not None and width < 1:
        raise BadInput("--workers must be 1 or more.")
    if scheduler:
        return ClusterWorkers(scheduler, width)
    cores = loky.cpu_count()
    return LocalWorkers(width or min(cores, most or cores))


class ClusterWorkers:
    """Dask gives the job of a worker that dies to another."""

    def __init__(self, address: str, width: int | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise BadInput("--scheduler needs Dask: pip install 'dask[distributed]'.") from None
        # Jobs carry their files on purpose.
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise BadInput(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
        # Twice the threads, so that a job's files travel while another is built, and late workers find work.
        self.width = width or max(8, 2 * sum(self._client.nthreads().values()))
        self._is_deserted = False

    def run(self, job: Job) -> Built:
        deserted = Built(f"The cluster had no workers for {PATIENCE_S} s. Start some with `dask worker`.")
        if self._is_deserted:
            return deserted
        try:
            future = self._client.submit(_run_on_cluster, job, pure=False)
            staffed = time.monotonic()
            while time.monotonic() - staffed < PATIENCE_S:
                with suppress(TimeoutError):
                    built: Built = future.result(timeout=2)
                    return built
                staffed = time.monotonic() if self._client.nthreads() else staffed
        except Exception as error:
            return Built(f"The cluster could not build it: {type(error).__name__}: {error!s:.300}")
        self._is_deserted = True
        return deserted

    def close(self) -> None:
        self._client.close()

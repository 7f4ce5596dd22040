"""Where jobs run: in warm processes, on this machine or on those of a Dask cluster.

Either way an asset is built in a process apart, so a crash or a hang costs that asset alone.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from edgethermo.data.durations import format_duration
from edgethermo.fleet.jobs.job import Built, Job
from edgethermo_runtime.errors import BadInput

JOBS_PER_PROCESS = 100
"""Then a fresh process takes over, which bounds whatever the libraries leak. A review counts as a tenth."""
PATIENCE_S = 60
"""How long a cluster may have no workers."""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Workers(Protocol):
    width: int
    """How many threads should call `run` at once."""

    def run(self, job: Job) -> Built: ...

    def close(self) -> None: ...


class _Process:
    def __init__(self) -> None:
        self.jobs = 0.0
        self.scratch = tempfile.TemporaryDirectory(prefix="edgethermo-")
        self.log = Path(self.scratch.name) / "log"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "edgethermo.fleet.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | _ONE_THREAD | {"TMPDIR": self.scratch.name, "PYTHONIOENCODING": "utf-8"},
            )

    def run(self, job: Job) -> Built:
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self.jobs += 1 if job.task == "build" else 0.1
        os.truncate(self.log, 0)
        started = time.monotonic()
        timer = threading.Timer(job.timeout_s, self.process.kill)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump(job, self.process.stdin)
            self.process.stdin.flush()
            built: Built = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.process.kill()
            status = self.process.wait()
            if time.monotonic() - started >= job.timeout_s:
                built = Built(f"It took over {format_duration(job.timeout_s)}. Raise its `timeout`.")
            else:
                cause = f"signal {-status}" if status < 0 else f"status {status}"
                built = Built(f"Its worker process ended with {cause}. It may have run out of memory.")
        finally:
            timer.cancel()
        return replace(built, log=self.log.read_text(encoding="utf-8", errors="replace")[-20_000:])

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass
        self.scratch.cleanup()


class LocalWorkers:
    def __init__(self, width: int) -> None:
        self.width = width
        self._idle: list[_Process] = []
        self._busy: set[_Process] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def run(self, job: Job) -> Built:
        with self._lock:
            if self._is_closed:
                return Built("The run was stopped.")
            worker = self._idle.pop() if self._idle else _Process()
            self._busy.add(worker)
        built = worker.run(job)
        with self._lock:
            self._busy.remove(worker)
            if (
                is_kept := worker.process.poll() is None
                and worker.jobs < JOBS_PER_PROCESS
                and not self._is_closed
            ):
                self._idle.append(worker)
        if not is_kept:
            worker.close()
        return built

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._busy:
                worker.process.kill()
            while self._idle:
                self._idle.pop().close()


_ON_THIS_WORKER = LocalWorkers(1)


def _run_on_cluster(job: Job) -> Built:
    return _ON_THIS_WORKER.run(job)


def workers_for(scheduler: str | None, width: int | None, most: int | None = None) -> Workers:
    """On this machine, the default is one for each core, up to `most`."""
    if width is not None and width < 1:
        raise BadInput("--workers must be 1 or more.")
    if scheduler:
        return ClusterWorkers(scheduler, width)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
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

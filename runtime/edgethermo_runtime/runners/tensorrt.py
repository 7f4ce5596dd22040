"""Runs a bundle's nets on TensorRT, and everything around them as native code."""

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from edgethermo_runtime.bundle import Bundle
from edgethermo_runtime.bundle.manifest import TENSORRT_LIBRARY, TENSORRT_NET
from edgethermo_runtime.errors import CheckFailed
from edgethermo_runtime.runners.cuda import Gpu
from edgethermo_runtime.runners.engine import Engine, build_engine
from edgethermo_runtime.runners.engine_cache import EngineCache
from edgethermo_runtime.runners.native import NativeRunner
from edgethermo_runtime.runners.selftest import golden_parity

OLDEST_VERSION = (8, 6)


class TensorRTRunner(NativeRunner):
    """Raises CheckFailed unless engines, from the cache or else newly built, pass the golden trace."""

    backend = "tensorrt"

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self._nets = _Nets()
        layout = manifest.accelerated_state or manifest.state
        super().__init__(bundle.stream(TENSORRT_LIBRARY), manifest.interface, layout, self._nets)
        names = takewhile(manifest.files.__contains__, map(TENSORRT_NET.format, count()))
        if nets := [bundle.read(name) for name in names]:
            self.notice = " ".join(self._start(bundle, nets)) or None
        else:
            self.notice = "The model has no net for TensorRT, so all of it runs as native code."

    def step(self, *inputs: float) -> Sequence[float]:
        outputs = super().step(*inputs)
        self._nets.require_success()
        return outputs

    def replay(self, inputs: Any) -> "array[float]":
        outputs = super().replay(inputs)
        self._nets.require_success()
        return outputs

    def _start(self, bundle: Bundle, nets: list[bytes]) -> list[str]:
        """Gives what an operator should know."""
        tensorrt, gpu = _import_tensorrt(), Gpu()
        logger = _logger()

        def prove(engines: list[bytes]) -> None:
            self._nets.engines = [Engine(tensorrt, logger, gpu, engine) for engine in engines]
            parity = golden_parity(bundle, self)
            if not parity.passed:
                raise CheckFailed(f"its engines fail the golden trace: {parity}")

        fingerprint = f"TensorRT {tensorrt.__version__} on {gpu.describe()}"
        caches = {net: EngineCache(net, fingerprint, Path(bundle.path).parent) for net in nets}
        cached = {net: place.take() for net, place in caches.items()}
        engines = {net: found.engine for net, found in cached.items() if found.engine}
        news = next((found.news for found in cached.values() if found.news), None)
        if len(engines) == len(caches):
            try:
                prove([engines[net] for net in nets])
            except CheckFailed:
                news = "failed its self-test"
            else:
                for place in caches.values():
                    place.keep()
                return _rebuilt(news, fingerprint)

        engines = {net: build_engine(tensorrt, logger, net) for net in caches}
        prove([engines[net] for net in nets])
        try:
            for net, place in caches.items():
                place.store(engines[net], news)
        except OSError as error:
            return [f"TensorRT builds its engines at every start, as they cannot be cached: {error}."]
        return _rebuilt(news, fingerprint)


class _Nets:
    """The library's callback. An exception cannot cross C, so it waits here until the step returns."""

    def __init__(self) -> None:
        self.engines: list[Engine] = []
        self._failure: BaseException | None = None

    def __call__(self, index: int, source: int, result: int) -> None:
        try:
            if self._failure is None:
                self.engines[index].run(source, result)
        except BaseException as error:
            self._failure = error

    def require_success(self) -> None:
        failure, self._failure = self._failure, None
        if isinstance(failure, Exception):
            raise CheckFailed(
                f"The GPU failed during a step: {failure}. Start again, which falls back to the native code "
                "if the fault remains."
            ) from failure
        if failure:
            raise failure


@cache
def _logger() -> Any:
    """TensorRT keeps the first logger that it is given for as long as the process runs."""
    tensorrt = _import_tensorrt()
    return tensorrt.Logger(tensorrt.Logger.ERROR)


def _import_tensorrt() -> Any:
    try:
        import tensorrt
    except ImportError as error:
        raise CheckFailed(f"the tensorrt package does not load ({error})") from error
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < OLDEST_VERSION:
        raise CheckFailed(f"TensorRT {tensorrt.__version__} is older than 8.6")
    return tensorrt


def _rebuilt(news: str | None, fingerprint: str) -> list[str]:
    return [f"A cached engine {news}, and has been rebuilt for {fingerprint}."] if news else []

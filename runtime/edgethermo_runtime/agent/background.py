"""A thread for a protocol whose library runs on asyncio, so that no peer can make a tick late."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any

Ready = Callable[[], None]


def run_in_background(
    main: Callable[[Ready], Coroutine[Any, Any, None]], connections: ExitStack
) -> asyncio.AbstractEventLoop:
    """Returns once `main` has said that it is ready, or raises what it raised before that.

    It is cancelled when `connections` closes. If it fails before that, the agent stops.
    """
    started: Future[asyncio.Task[None]] = Future()

    async def work() -> None:
        task = asyncio.current_task()
        assert task
        task.get_loop().set_exception_handler(_unless_cancelled)
        try:
            with suppress(asyncio.CancelledError):
                await main(lambda: started.set_result(task))
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    def cancel() -> None:
        with suppress(RuntimeError):
            task.get_loop().call_soon_threadsafe(task.cancel)
        thread.join(5)

    thread = threading.Thread(target=lambda: asyncio.run(work()), daemon=True)
    thread.start()
    task = started.result()
    connections.callback(cancel)
    return task.get_loop()


def _unless_cancelled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Python 3.11 logs a traceback for each client that is still connected at the stop."""
    if not isinstance(context.get("exception"), asyncio.CancelledError):
        loop.default_exception_handler(context)

"""The two ways to drive a run: by blocking a thread, and by awaiting. Neither knows what a run does.

A run's life yields `WAIT` (for a letter), `FLUSH` (chunks for the reader) or something to await.
"""

import _thread
import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from actorgraph.actors.drivers import Driver, Stream
from actorgraph.actors.outlet import Outlet
from actorgraph.actors.run import FLUSH, WAIT, Signals
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.workers import call_on, free_depth, release, resolve, wait_on

_ENDED = object()


def _begin(run: Supervisor, *, is_async: bool, stream: Stream | None = None) -> Signals:
    run.is_async = is_async
    if is_async:
        run.caller_loop = asyncio.get_running_loop()
    else:
        run.depth = free_depth(run.depth)
    if run.journal:
        run.driver = Driver(is_async=is_async, stream=stream)
    return run.life()


def _block(run: Supervisor, life: Signals) -> object:
    """Drive the run until it has chunks for its reader, or has ended."""
    advance: Callable[[Any], Any] = life.send
    value: Any = None
    while True:
        try:
            signal = advance(value)
        except StopIteration:
            return _ENDED
        if signal is FLUSH:
            return signal
        try:
            advance, value = life.send, _sleep(run) if signal is WAIT else wait_on(run.loop(), signal)
        except BaseException as error:
            advance, value = life.throw, error


def _sleep(run: Supervisor) -> Any:
    bell = _thread.allocate_lock()
    bell.acquire()
    try:
        run.wake = partial(release, bell)
        if not run.has_work:
            bell.acquire()
    finally:
        run.wake = None


async def _wait(run: Supervisor, life: Signals) -> object:
    """`_block`, for an event loop."""
    advance: Callable[[Any], Any] = life.send
    value: Any = None
    while True:
        try:
            signal = advance(value)
        except StopIteration:
            return _ENDED
        if signal is FLUSH:
            return signal
        try:
            if signal is WAIT:
                signal = run.caller_loop.create_future()
                run.wake = partial(_wake_directly, signal) if run.error else _Once(run.caller_loop, signal)
                if run.has_work:
                    signal.set_result(None)
            advance, value = life.send, await signal
        except BaseException as error:
            advance, value = life.throw, error
        finally:
            run.wake = None


def _wake_directly(waiter: asyncio.Future[None]) -> None:
    """For a run that is ending: the Ctrl-C that ends it may have kept the loop from answering `call_on`."""
    with suppress(RuntimeError):  # The loop is closed.
        waiter.get_loop().call_soon_threadsafe(resolve, waiter)


class _Once:
    """Resolves a future from any thread, and is cheap to call again."""

    __slots__ = ("_is_rung", "_loop", "_waiter")

    def __init__(self, loop: asyncio.AbstractEventLoop, waiter: asyncio.Future[None]) -> None:
        self._loop, self._waiter, self._is_rung = loop, waiter, False

    def __call__(self) -> None:
        if not self._is_rung:
            call_on(self._loop, partial(resolve, self._waiter))
            self._is_rung = True


def finish(run: Supervisor) -> Supervisor:
    """Run to the end on this thread, and raise what the run failed with."""
    life = _begin(run, is_async=False)
    try:
        _block(run, life)
    finally:
        life.close()
    return _checked(run)


async def afinish(run: Supervisor) -> Supervisor:
    life = _begin(run, is_async=True)
    try:
        await _wait(run, life)
    finally:
        life.close()
    return _checked(run)


def _checked(run: Supervisor) -> Supervisor:
    if run.error:
        raise run.error
    return run


def chunks_of(
    make_run: Callable[[], Supervisor], outlet: Outlet, stream: Stream, then: Callable[[Supervisor], None]
) -> Generator[Any, None, None]:
    """Make a run at the first read, drive it as its chunks are read, and call `then` if it ends well."""
    run = make_run()
    life = _begin(run, is_async=False, stream=stream)
    try:
        signal = None
        while signal is not _ENDED:
            signal = _block(run, life)
            while outlet.chunks and (run.error is None or _is_reportable(run)):
                yield outlet.take()
                if run.driver:
                    run.driver.unread_since = None
    finally:
        life.close()
        outlet.close()
    then(_checked(run))


async def achunks_of(
    make_run: Callable[[], Supervisor], outlet: Outlet, stream: Stream, then: Callable[[Supervisor], None]
) -> AsyncGenerator[Any, None]:
    run = make_run()
    life = _begin(run, is_async=True, stream=stream)
    try:
        signal = None
        while signal is not _ENDED:
            signal = await _wait(run, life)
            while outlet.chunks and (run.error is None or _is_reportable(run)):
                yield outlet.take()
                if run.driver:
                    run.driver.unread_since = None
    finally:
        life.close()
        outlet.close()
    then(_checked(run))


def _is_reportable(run: Supervisor) -> bool:
    """Ctrl-C and cancellation go up at once; other errors follow the chunks that came before them."""
    return isinstance(run.error, Exception)

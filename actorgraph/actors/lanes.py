"""Runs coroutines on an event loop without paying for an asyncio task until one suspends."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from types import coroutine
from typing import Any

from actorgraph.actors.clock import system_clock
from actorgraph.actors.workers import call_on

Starter = Callable[[], "Suspended | None"]
_GRACE_SECONDS = 0.25
_tasks: set[asyncio.Task[None]] = set()
"""A loop keeps only weak references to its tasks."""


class Suspended:
    """A coroutine that runs in its own context, on the asyncio task that awaits this."""

    __slots__ = ("_aborts", "_cancels", "_context", "_host", "_waiter", "call")

    def __init__(self, call: Coroutine[Any, Any, Any], context: contextvars.Context, waiter: Any) -> None:
        self.call, self._context, self._waiter = call, context, waiter
        self._host = asyncio.current_task()
        # A cancellation that came while the task was running is still to be thrown, so it is not an old one.
        self._cancels = self._host.cancelling() - getattr(self._host, "_must_cancel", False) if self._host else 0
        self._aborts = 0

    def is_cancelled(self) -> bool:
        """Whether someone other than the call itself, or `abort`, has cancelled the task."""
        return self._host is not None and self._host.cancelling() > self._cancels + self._aborts

    def abort(self) -> None:
        """Cancel the call, and leave it behind if it does not end soon. Safe on any thread."""
        if host := self._host:
            with suppress(RuntimeError):  # The loop is closed.
                host.get_loop().call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._host is not None:
            self._aborts += 1
            self._host.cancel()
            if self._aborts == 1:
                system_clock.call_at(system_clock.now() + _GRACE_SECONDS, self.abort)

    def __await__(self) -> Generator[Any, Any, Any]:
        call, context, waiter = self.call, self._context, self._waiter
        cancellation = None
        try:
            while True:
                try:
                    yield waiter
                except BaseException as error:
                    cancellation = error if isinstance(error, asyncio.CancelledError) else cancellation
                    waiter = context.run(call.throw, error)
                    if self._aborts > 1:
                        spawn(asyncio.get_running_loop(), _finish(call, context, waiter))
                        return None
                else:
                    waiter = context.run(call.send, None)
        except StopIteration as stop:
            return stop.value
        finally:
            self._let_go(cancellation)

    def _let_go(self, cancellation: BaseException | None) -> None:
        is_cancelled, host, self._host = self.is_cancelled(), self._host, None
        if host:
            for _ in range(self._aborts):
                host.uncancel()
        if is_cancelled and cancellation:
            raise cancellation


async def _finish(call: Coroutine[Any, Any, Any], context: contextvars.Context, waiter: Any) -> None:
    await Suspended(call, context, waiter)


@coroutine
def awaited_in(context: contextvars.Context, awaitable: Awaitable[Any]) -> Generator[Any, Any, Any]:
    """Await in `context`, on the current task."""

    async def outcome() -> Any:
        return await awaitable

    begun = begun_in(context, outcome())
    return (yield from begun.__await__()) if type(begun) is Suspended else begun


def begun_in(context: contextvars.Context, call: Coroutine[Any, Any, Any]) -> Any:
    """Run a coroutine in `context`, on the current task: its result or, if it has to wait, a `Suspended`."""
    try:
        return Suspended(call, context, context.run(call.send, None))
    except StopIteration as stop:
        return stop.value


def spawn(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, None]) -> None:
    task = loop.create_task(call, context=contextvars.Context())
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


class Lanes:
    """Runs one run's async attempts on a loop. An attempt costs an asyncio task only if it suspends."""

    __slots__ = ("_lanes", "_loop", "_waiting")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._waiting: deque[Starter] = deque()
        self._lanes = 0
        """Lanes that are made, and not yet stuck in an attempt."""

    def submit(self, begin: Starter) -> None:
        self._waiting.append(begin)
        if not self._lanes:
            call_on(self._loop, self._open)

    def _open(self, wanted: int = 1) -> None:
        while self._lanes < wanted:
            self._lanes += 1
            spawn(self._loop, self._lane())

    async def _lane(self) -> None:
        suspended = None
        try:
            while self._waiting and not (suspended := self._waiting.popleft()()):
                pass
        finally:
            self._lanes -= 1
            self._open(len(self._waiting))
        if suspended:
            await suspended

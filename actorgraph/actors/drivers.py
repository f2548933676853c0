"""Who drives a run that holds a thread, so that nobody waits for a run that is waiting for them.

A stream runs only as it is read. If its reader waits for a call on the stream's thread, neither can go on.
"""

import asyncio
import threading
from collections.abc import Callable
from contextvars import Context, ContextVar

from actorgraph.errors import DeadlockError, ThreadBusyError

OWN_LOOP_SECONDS = 1.0
"""How long a call that began in a stream's own loop waits for that stream to be read again."""
OTHERS_SECONDS = 30.0
"""The same for any other call. The reader may be waiting for it too, by a way that cannot be seen."""

Stream = Callable[[], object]
"""A weak reference to a stream's generator."""

_reading: ContextVar[tuple[Stream, ...]] = ContextVar("actorgraph_streams", default=())
"""The streams read in this context. The tasks that their loops start inherit it."""


class Driver:
    """Made on the thread, and in the asyncio task, that drives the run."""

    __slots__ = ("_stream", "_task", "_thread", "unread_since")

    def __init__(self, *, is_async: bool, stream: Stream | None = None) -> None:
        self._task = asyncio.current_task() if is_async else None
        self._thread = threading.get_ident()
        self._stream = stream
        self.unread_since: float | None = None
        """Set by the first waiter to find the stream at rest, and cleared each time that it is read."""
        if stream:
            _reading.set((*(each for each in _reading.get() if each()), stream))

    def would_block(self, holder: "Driver", context: Context) -> bool:
        """Whether `holder` needs the very task, or thread, that would wait for it with a call made in `context`."""
        if holder._stream and not holder._stream():
            return False  # The stream was dropped, so its run is about to end.
        if holder._stream and not holder._task:  # A server may read it on one thread of a pool after another.
            return not self._task and self._thread == holder._thread and holder._is_read_in(context)
        return self._task is holder._task if self._task else self._thread == holder._thread

    def overdue(self, thread_id: str, context: Context, now: float, *, has_deadline: bool) -> Exception | None:
        """The reason for a call made in `context` to wait no longer for this driver's stream."""
        stream = self._stream and self._stream()
        if not stream or getattr(stream, "gi_running", False) or getattr(stream, "ag_running", False):
            return None
        if (since := self.unread_since) is None:
            since = self.unread_since = now
        if self._is_read_in(context) and now - since >= OWN_LOOP_SECONDS:
            return DeadlockError(
                f"thread {thread_id!r} is held by a stream whose loop began this call, and has stopped reading.\n"
                "Finish or close the stream first."
            )
        if not has_deadline and now - since >= OTHERS_SECONDS:
            return ThreadBusyError(
                f"thread {thread_id!r} is held by a stream that has not been read for {OTHERS_SECONDS:g} s. "
                "Its reader may be waiting for this call.\nFinish or close the stream first."
            )
        return None

    def _is_read_in(self, context: Context) -> bool:
        return self._stream in context.get(_reading, ())

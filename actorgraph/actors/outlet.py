"""The bounded buffer between a run, with its subgraphs, and the reader of its stream."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from actorgraph.errors import StreamOverflowError

LIMIT = 1024
BURST_LIMIT = 100_000
"""How far past the reader an async node, which cannot be made to wait in mid-call, may write."""
MODES = ("values", "updates", "custom", "messages", "tasks", "checkpoints", "debug", "events")
_LIVE = frozenset({"custom", "messages", "events"})


class Outlet:
    """Any thread may put; the run's caller takes."""

    __slots__ = ("_waiters", "chunks", "is_closed", "is_live", "is_tagged", "modes", "subgraphs", "wake")

    def __init__(self, modes: frozenset[str], *, is_tagged: bool, subgraphs: bool) -> None:
        self.modes, self.is_tagged, self.subgraphs = modes, is_tagged, subgraphs
        self.is_live = subgraphs or not _LIVE.isdisjoint(modes)
        """Whether chunks come while a node runs, so that the reader must not be the one running it."""
        self.chunks: deque[Any] = deque()
        self.is_closed = False
        self.wake: Callable[[], object] = bool
        self._waiters: deque[Callable[[], object]] = deque()

    def put(self, path: tuple[str, ...], mode: str, data: Any) -> None:
        if self.subgraphs:
            data = (path, mode, data) if self.is_tagged else (path, data)
        elif self.is_tagged:
            data = (mode, data)
        self.chunks.append(data)
        if self.is_live:
            self.wake()

    @property
    def is_full(self) -> bool:
        return len(self.chunks) >= LIMIT and not self.is_closed

    def make_room(self, node: str) -> None:
        """Called by a node before it puts. Blocks a plain one while the buffer is full."""
        if asyncio._get_running_loop() is None:
            while self.is_full:
                room = threading.Event()
                self.when_room(room.set)
                room.wait()
        elif len(self.chunks) >= BURST_LIMIT:
            raise StreamOverflowError(
                f"node {node!r} is {BURST_LIMIT:,} chunks ahead of the stream's reader.\n"
                "Write larger chunks, or make it a plain function, whose writer waits for the reader."
            )

    def when_room(self, notify: Callable[[], object]) -> None:
        self._waiters.append(notify)
        if not self.is_full:
            self._notify()

    def take(self) -> Any:
        chunk = self.chunks.popleft()
        if self._waiters and len(self.chunks) <= LIMIT // 2:
            self._notify()
        return chunk

    def close(self) -> None:
        self.is_closed, self.wake = True, bool
        self.chunks.clear()
        self._notify()

    def _notify(self) -> None:
        while True:
            try:
                notify = self._waiters.popleft()
            except IndexError:
                return
            notify()

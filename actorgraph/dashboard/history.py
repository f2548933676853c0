"""What the dashboard remembers: a bounded number of records, of numbers and short text only."""

import threading
import time
from collections import deque
from typing import Any

from msgspec import Struct, field, to_builtins

from actorgraph.api.insight.wording import clip

MAX_EVENTS, MAX_SAMPLES = 200, 300
MAX_RUNS, MAX_FAILED_RUNS, MAX_LIVE_RUNS = 100, 50, 500
MAX_SPANS = 200
"""Of each run, the newest are kept."""
MAX_KEYS = 8
"""Of each change."""


class Span(Struct):
    """One attempt. Times are seconds since its run began."""

    node: str
    step: int
    attempt: int
    ready: float
    start: float
    end: float
    status: str = "running"
    error: str | None = None
    writes: list[tuple[str, str]] = []


class Timeline(Struct):
    id: str
    thread: str | None
    began: float
    """In seconds since the epoch."""
    status: str = "running"
    seconds: float | None = None
    steps: int = 0
    error: str | None = None
    note: str | None = None
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=MAX_SPANS))

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("id", "thread", "began", "status", "seconds")}

    def in_full(self) -> dict[str, Any]:
        spans = list(self.spans)
        note = f"Only the last {MAX_SPANS} rows are kept. {self.note or ''}" if len(spans) == MAX_SPANS else self.note
        return self.summary() | {"steps": self.steps, "error": self.error, "note": note, "spans": to_builtins(spans)}


class Feed:
    """The newest entries, numbered so that a reader can ask for only those it lacks. Safe on any thread."""

    def __init__(self, size: int) -> None:
        self._entries: deque[dict[str, Any]] = deque(maxlen=size)
        self._count = 0
        self._lock = threading.RLock()

    def add(self, **entry: Any) -> None:
        with self._lock:
            self._count += 1
            self._entries.append({"seq": self._count, "at": time.time(), **entry})

    def after(self, seq: int) -> list[dict[str, Any]]:
        return [entry for entry in list(self._entries) if entry["seq"] > seq]


class EventLog(Feed):
    def __init__(self) -> None:
        super().__init__(MAX_EVENTS)
        self._open_circuits: set[str] = set()

    def note(self, tone: str, kind: str, text: str, run: Timeline | None = None) -> None:
        self.add(tone=tone, kind=kind, text=clip(text, 600), run=run and run.id, thread=run and run.thread)

    def circuit(self, node: str, is_open: bool) -> None:
        """Both runs and the sampler say how circuits stand, so only a change is an event."""
        if is_open and node not in self._open_circuits:
            self._open_circuits.add(node)
            self.note("bad", "circuit", f"The circuit of {node!r} opened.")
        elif not is_open and node in self._open_circuits:
            self._open_circuits.discard(node)
            self.note("ok", "circuit", f"The circuit of {node!r} closed.")

    def forget(self, node: str) -> None:
        self._open_circuits.discard(node)

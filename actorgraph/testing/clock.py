"""A clock that a test moves, so that retries, timeouts and circuits take no real time."""

import threading
import time
from itertools import count
from typing import NamedTuple

from actorgraph.actors.clock import Timer
from actorgraph.actors.workers import Job, contained, start_thread
from actorgraph.graph.policies import require

_SETTLE_SECONDS = 0.002


class _Entry(NamedTuple):
    when: float
    order: int
    timer: Timer
    is_wait: bool


class FakeClock:
    """Pass it as `compile(clock=...)`. Time starts at zero and stands still until it is moved. Safe on any thread.

    With `skip_waits` it moves itself: at once over the wait for a retry, rate limit, restart or probe, and to a
    timeout or deadline only after nothing has used it for `patience` real seconds, so that healthy calls finish.
    """

    def __init__(self, *, skip_waits: bool = False, patience: float = 1.0) -> None:
        require("FakeClock", "patience", patience, 0)
        self._skips_waits, self._patience = skip_waits, patience
        self._time = 0.0
        self._last_used = time.monotonic()
        self._entries: list[_Entry] = []
        self._order = count()
        self._changed = threading.Condition()
        self._is_skipping = False

    def now(self) -> float:
        self._last_used = time.monotonic()
        return self._time

    def call_at(self, when: float, job: Job) -> Timer:
        return self._set(when, job, is_wait=False)

    def wake_at(self, when: float, job: Job) -> Timer:
        return self._set(when, job, is_wait=True)

    @property
    def timers(self) -> list[float]:
        """The seconds left on each timer that is set, soonest first."""
        with self._changed:
            return [entry.when - self._time for entry in self._live()]

    def wait_for_timer(self, count: int = 1, timeout: float = 30.0) -> float:
        """Block until `count` timers are set, and return the seconds left on the soonest. `timeout` is real time."""
        require("wait_for_timer", "count", count, 1, whole=True)
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._live()) >= count, timeout):
                raise TimeoutError(
                    f"{len(self._entries)} of {count} timers were set after {timeout:g} s.\n"
                    "Compile the graph with clock= this clock, and begin the run with start() or on another thread."
                )
            return self._entries[0].when - self._time

    def advance(self, seconds: float) -> None:
        """Move time on, and fire each timer on the way, in order, on this thread."""
        require("advance", "seconds", seconds, 0)
        self._move_to(self._time + seconds)

    def advance_to_next(self, timeout: float = 30.0) -> float:
        """Block until a timer is set, then move to it. Returns the seconds moved."""
        with self._changed:
            seconds = self.wait_for_timer(timeout=timeout)
            when = self._entries[0].when
        self._move_to(when)
        return seconds

    def _set(self, when: float, job: Job, *, is_wait: bool) -> Timer:
        timer = Timer(job)
        with self._changed:
            is_past = when <= self.now()  # Time moved on after the caller had read it.
            if not is_past:
                self._entries.append(_Entry(when, next(self._order), timer, is_wait))
                self._changed.notify_all()
                if self._skips_waits and not self._is_skipping:
                    self._is_skipping = True
                    start_thread("fake-clock", self._skip)
        if is_past:
            timer.fire()
        return timer

    def _live(self) -> list[_Entry]:
        self._entries = sorted(entry for entry in self._entries if entry.timer.job)
        return self._entries

    def _move_to(self, when: float) -> None:
        while timer := self._next_due(when):
            contained(timer.fire)

    def _next_due(self, when: float) -> Timer | None:
        with self._changed:
            entry = self._entries.pop(0) if self._live() and self._entries[0].when <= when else None
            self._time = max(self._time, entry.when if entry else when)
            return entry.timer if entry else None

    def _skip(self) -> None:
        while True:
            with self._changed:
                if not self._live():
                    self._is_skipping = False
                    return
                first = self._entries[0]
                if time.monotonic() - self._last_used < (_SETTLE_SECONDS if first.is_wait else self._patience):
                    self._changed.wait(_SETTLE_SECONDS)  # Nothing tells it when a timer is cancelled.
                    continue
            self._move_to(first.when)

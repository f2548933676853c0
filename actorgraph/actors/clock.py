"""Time and timers. `actorgraph.testing.FakeClock` stands in for this in tests."""

import time
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count
from queue import Empty, SimpleQueue
from typing import Protocol

from actorgraph.actors.workers import Job, after_fork, contained, start_thread


class Timer:
    __slots__ = ("job",)

    def __init__(self, job: Job) -> None:
        self.job: Job | None = job

    def cancel(self) -> None:
        self.job = None

    def fire(self) -> None:
        if job := self.job:
            self.job = None
            job()


class Clock(Protocol):
    @property
    def now(self) -> Callable[[], float]:
        """Gives seconds that never go back."""

    def call_at(self, when: float, job: Job) -> Timer:
        """Run a short job, on any thread."""

    def wake_at(self, when: float, job: Job) -> Timer:
        """`call_at` for the end of a wait, which a test may skip. A time limit is no wait."""


class SystemClock:
    """One thread runs every timer. It sleeps until the next is due, and exists only after the first."""

    now = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._arrivals: SimpleQueue[tuple[float, int, Timer]] = SimpleQueue()
        self._order = count()
        self._has_thread = False

    def call_at(self, when: float, job: Job) -> Timer:
        timer = Timer(job)
        self._arrivals.put((when, next(self._order), timer))
        if not self._has_thread:
            start_thread("clock", self._run)  # Two at once is harmless: each keeps the timers that it takes.
            self._has_thread = True
        return timer

    wake_at = call_at

    def _run(self) -> None:
        timers: list[tuple[float, int, Timer]] = []
        sweep_at = 256
        while True:
            while timers and (timers[0][2].job is None or timers[0][0] <= self.now()):
                contained(heappop(timers)[2].fire)
            try:
                wait = min(max(timers[0][0] - self.now(), 0), 86_400) if timers else None
                heappush(timers, self._arrivals.get(timeout=wait))
            except Empty:
                continue
            if len(timers) > sweep_at:
                timers = [entry for entry in timers if entry[2].job]
                heapify(timers)
                sweep_at = 2 * len(timers) + 256


system_clock = SystemClock()
after_fork.append(system_clock.reset)

"""Plain counters, each written by one actor and read by the metrics actor."""

from bisect import bisect_left
from collections import Counter
from itertools import repeat

BOUNDS = (1e-5, 1e-4, 1e-3, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
FAILURES = 5
"""Something keeps failing while it has failed this often, and has not succeeded as often since the first of those."""


class Histogram:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: tuple[float, ...] = BOUNDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        """Not cumulative. The last is for values above every bound."""
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value

    def observe_all(self, values: list[float]) -> None:
        for bucket, count in Counter(map(bisect_left, repeat(self.bounds), values)).items():
            self.counts[bucket] += count
        self.total += sum(values)


class RecentFailures:
    """Tells whether something keeps failing, at no cost to its successes: each failure notes their count so far."""

    __slots__ = ("_marks",)

    def __init__(self) -> None:
        self._marks: tuple[int, ...] = ()

    def add(self, successes: int) -> None:
        self._marks = (*self._marks, successes)[-FAILURES:]

    def clear(self) -> None:
        self._marks = ()

    def out_of(self, successes: int) -> int | None:
        """If it keeps failing, how many of the latest outcomes hold the last `FAILURES` failures."""
        marks = self._marks
        if len(marks) < FAILURES or successes - marks[0] >= FAILURES:
            return None
        return FAILURES + successes - marks[0]


class NodeTally:
    """What happened at one node name. It outlives `replace_node`, and goes with `remove_node`."""

    __slots__ = (
        *("succeeded", "failed", "refused", "paused", "cancelled", "cached", "retries", "fallbacks"),
        *("timeouts", "restarts", "last_error", "last_error_at", "recent_failures", "durations", "waits"),
    )

    def __init__(self) -> None:
        self.succeeded = self.failed = self.refused = self.paused = self.cancelled = self.cached = 0
        self.retries = self.fallbacks = self.timeouts = self.restarts = 0
        self.last_error: str | None = None
        self.last_error_at = 0.0
        self.recent_failures = RecentFailures()
        self.durations = Histogram()
        """Of each attempt."""
        self.waits = Histogram()
        """Of each task that could not start at once, in the mailbox."""

    def count_failure(self, attempts: int) -> None:
        """A task has ended in an error. One that made no attempt was refused."""
        if attempts:
            self.failed += 1
            self.recent_failures.add(self.succeeded)
        else:
            self.refused += 1


def describe(error: BaseException) -> str:
    """An error as short text, which unlike the error keeps no frames and no state alive."""
    try:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        text = type(error).__name__
    return text[:500].encode("utf-8", "replace").decode()

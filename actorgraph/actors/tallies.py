"""Plain counters, each written by one actor and read by the metrics actor."""

from bisect import bisect_left

BOUNDS = (1e-5, 1e-4, 1e-3, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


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


class NodeTally:
    """What happened at one node name. It outlives `replace_node`, and goes with `remove_node`."""

    __slots__ = (
        *("succeeded", "failed", "refused", "paused", "cancelled", "cached", "retries", "fallbacks"),
        *("timeouts", "restarts", "last_error", "last_error_at", "durations", "waits"),
    )

    def __init__(self) -> None:
        self.succeeded = self.failed = self.refused = self.paused = self.cancelled = self.cached = 0
        self.retries = self.fallbacks = self.timeouts = self.restarts = 0
        self.last_error: str | None = None
        self.last_error_at = 0.0
        self.durations = Histogram()
        """Of each attempt."""
        self.waits = Histogram()
        """Of each task that could not start at once, in the mailbox."""


def describe(error: BaseException) -> str:
    """An error as short text, which unlike the error keeps no frames and no state alive."""
    try:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        text = type(error).__name__
    return text[:500].encode("utf-8", "replace").decode()

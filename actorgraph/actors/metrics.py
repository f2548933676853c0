"""The metrics actor: it folds what runs report, in batches, and exports it."""

import threading
from collections import Counter, deque
from itertools import repeat

from actorgraph.actors.mailbox import ThreadDrained
from actorgraph.actors.tallies import Histogram, NodeTally, RecentFailures

BATCH = 4096
PLANNED = "(planned)"
"""The one label of all planned nodes, whose names have no bound."""


class MetricsActor(ThreadDrained):
    """Runs append to `barriers` and `endings` without waking it, and call `nudge` when either is long."""

    def __init__(self) -> None:
        super().__init__()
        self.barriers: deque[float] = deque()
        self.endings: deque[tuple[str, float]] = deque()
        self.barrier_seconds = Histogram()
        """One observation for each superstep."""
        self.run_seconds = Histogram()
        self.runs: Counter[str] = Counter()
        """By outcome."""
        self.recent_failures = RecentFailures()
        self.nodes: dict[str, NodeTally] = {}

    def tally(self, node: str) -> NodeTally:
        return self.nodes.get(node) or self.nodes.setdefault(node, NodeTally())

    @property
    def successes(self) -> int:
        return self.runs["done"] + self.runs["paused"]

    def nudge(self) -> None:
        if not self.letters:
            self.tell(self.fold, None)

    def catch_up(self, timeout: float) -> None:
        """Block until all that was reported before this call is folded, or for `timeout` seconds."""
        folded = threading.Event()
        self.tell(self.fold, None)
        self.tell(threading.Event.set, folded)
        folded.wait(timeout)

    def fold(self, _: None = None) -> None:
        self.barrier_seconds.observe_all(list(map(deque.popleft, repeat(self.barriers, len(self.barriers)))))
        for _each in range(len(self.endings)):
            outcome, seconds = self.endings.popleft()
            self.runs[outcome] += 1
            self.run_seconds.observe(seconds)
            if outcome == "failed":
                self.recent_failures.add(self.successes)

"""Counts a store's threads, off the reader's thread, so that a store that hangs costs a reader only a short wait."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar, get_args
from weakref import WeakKeyDictionary

from msgspec import Struct

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.tallies import describe
from actorgraph.actors.workers import after_fork, pool
from actorgraph.store.records import Status

_T = TypeVar("_T")
STATUSES: tuple[Status, ...] = get_args(Status)
PATIENCE = 2.0
"""How long a reader waits for another thread, in seconds."""
_SMALL = 500
"""A store of up to this many threads is counted for every reader."""
_REST_PER_THREAD = 0.0005
"""A larger one is left alone this long after a count, which keeps counting near 1% of a core."""


class Census(Struct):
    threads: Counter[tuple[str | None, str]]
    """By graph name and status. A thread that no run has touched names no graph."""
    questions: Counter[str | None]
    size: int | None = None
    error: str | None = None

    def statuses(self, graph: str) -> dict[str, int]:
        return {status: self.threads[graph, status] + self.threads[None, status] for status in STATUSES}

    def open_interrupts(self, graph: str) -> int:
        return self.questions[graph] + self.questions[None]

    def unfinished_of_others(self, graph: str) -> dict[str, int]:
        """By the name of each other graph, how many of its threads have not finished."""
        others: Counter[str] = Counter()
        for (name, status), threads in self.threads.items():
            if name is not None and name != graph and status != "done":
                others[name] += threads
        return dict(sorted(others.items()))


class _Survey:
    def __init__(self) -> None:
        self.latest = Census(Counter(), Counter())
        self.fresh_until = 0.0
        self.counting: Future[None] | None = None
        self.began = 0.0

    def count(self, store: CheckpointActor) -> None:
        census = Census(Counter(), Counter())
        try:
            for head in store.reader.heads():
                graph = head.given.graph if head.given else None
                census.threads[graph, head.status] += 1
                if head.questions:
                    census.questions[graph] += len(head.questions)
            size = getattr(store.saver, "size", None)
            census.size = size() if callable(size) else None
        except Exception as error:
            census = Census(self.latest.threads, self.latest.questions, self.latest.size, describe(error))
        total = census.threads.total()
        self.latest, self.fresh_until = census, time.monotonic() + (total * _REST_PER_THREAD if total > _SMALL else 0)


_surveys: WeakKeyDictionary[CheckpointActor, _Survey] = WeakKeyDictionary()
_starting = threading.Lock()


def census_of(store: CheckpointActor) -> Census:
    """Blocks for `PATIENCE` at most, then gives the last count."""
    asked = time.monotonic()
    survey = _surveys.get(store) or _surveys.setdefault(store, _Survey())
    # A count that began before this call may have missed a commit, so a second follows it.
    while time.monotonic() >= survey.fresh_until:
        with _starting:
            if survey.counting is None or survey.counting.done():
                survey.began = time.monotonic()
                survey.counting = in_background(lambda: survey.count(store))
            counting, began = survey.counting, survey.began
        try:
            counting.result(max(min(began, asked) + PATIENCE - time.monotonic(), 0))
        except TimeoutError:
            break
        if began >= asked:
            break
    return survey.latest


def stalled_for(store: CheckpointActor) -> float | None:
    """How long a count has gone on, if that is longer than a reader waits."""
    survey = _surveys.get(store)
    if survey is None or survey.counting is None or survey.counting.done():
        return None
    taken = time.monotonic() - survey.began
    return taken if taken >= PATIENCE else None


def in_background(job: Callable[[], _T]) -> Future[_T]:
    """Run `job` on a daemon thread, so that its caller can stop waiting for it."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    pool.submit(run)
    return future


def _start_afresh() -> None:
    global _starting
    _starting = threading.Lock()
    _surveys.clear()


after_fork.append(_start_afresh)

"""Timing the sides of a comparison in turn, so that a busy moment falls on all of them."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import median

from benchmarks.bench import Bench, LangGraphBench, Trial, Workload

MIN_ROUNDS, MAX_ROUNDS = 3, 31


@dataclass(frozen=True)
class Rival:
    name: str = "LangGraph"
    target: float | None = None
    """How many times as fast actorgraph must be. Below 1, it is a cap on a feature's cost."""
    workload: Workload | None = None
    """The row's own, if None."""
    bench: type[Bench] = LangGraphBench
    disk_target: float | None = None
    units: int | None = None
    """How many units its trial does, if not as many as the row's."""


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    workload: Workload
    size: int
    unit: str
    rivals: Sequence[Rival]
    units: int | None = None
    """How many units one trial does, if that is not `size`."""
    weighs_disk: bool = False


@dataclass(frozen=True)
class Result:
    key: str
    title: str
    unit: str
    """What a time is for. Empty where the figures are bytes."""
    ours: float
    rival: str = ""
    theirs: float | None = None
    target: float | None = None

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def is_missed(self) -> bool:
        return self.ratio is not None and self.target is not None and self.ratio < self.target


def timed(trial: Trial) -> float:
    gc.collect()
    began = time.perf_counter()
    trial()
    return time.perf_counter() - began


def typical_times(trials: Sequence[Trial], seconds: float, first: Sequence[float]) -> list[float]:
    """Go on from a first round of times, for about `seconds`.

    A shared machine's speed drifts, so each trial is compared with the first one of its own round.
    """
    rounds, end = [first], time.monotonic() + seconds
    while len(rounds) < MIN_ROUNDS or (len(rounds) < MAX_ROUNDS and time.monotonic() < end):
        rounds.append([timed(trial) for trial in trials])
    ours = median(times[0] for times in rounds)
    return [ours * median(times[side] / times[0] for times in rounds) for side in range(len(trials))]


def measure(row: Row, seconds: float) -> Iterator[Result]:
    with ExitStack() as stack:
        benches = [stack.enter_context(kind()) for kind in (Bench, *(rival.bench for rival in row.rivals))]
        workloads = [row.workload, *(rival.workload or row.workload for rival in row.rivals)]
        trials = [workload(bench, row.size) for workload, bench in zip(workloads, benches, strict=True)]
        # No side pays for the collector's walks over the others' modules and graphs.
        gc.collect()
        gc.freeze()
        stack.callback(gc.unfreeze)
        first = [timed(trial) for trial in trials]
        our_bytes, *their_bytes = (bench.disk_bytes() for bench in benches)
        ours, *theirs = typical_times(trials, seconds, first)
    units = row.units or row.size
    ours /= units
    if not row.rivals:
        yield Result(row.key, row.title, row.unit, ours)
    for rival, taken in zip(row.rivals, theirs, strict=True):
        yield Result(row.key, row.title, row.unit, ours, rival.name, taken / (rival.units or units), rival.target)
    for rival, size in zip(row.rivals, their_bytes, strict=True) if row.weighs_disk else ():
        yield Result(row.key, f"{row.title}: on disk", "", our_bytes, rival.name, size, rival.disk_target)

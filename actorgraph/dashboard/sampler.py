"""Reads a graph's counters every second, for the charts and for events that no recorded run saw."""

import threading
import time
import weakref
from collections.abc import Sequence
from itertools import islice

from actorgraph.actors.guardian import Guardian
from actorgraph.actors.tallies import BOUNDS, describe
from actorgraph.dashboard.history import MAX_SAMPLES, EventLog, Feed
from actorgraph.dashboard.recorder import Recorder
from actorgraph.logs import log

PERIOD = 1.0


class Sampler:
    """Has a daemon thread, which ends at `stop` or when the sampler is dropped."""

    def __init__(self, guardian: Guardian, events: EventLog, recorder: Recorder) -> None:
        self._guardian, self._events, self._recorder = guardian, events, recorder
        self.samples = Feed(MAX_SAMPLES)
        self._topology = guardian.topology
        self._at, self._totals, self._buckets = time.monotonic(), self._read_totals(), self._read_buckets()
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None
        self._enlist_recorder()
        self.keep_going()

    def keep_going(self) -> None:
        """Start the thread if there is none, as in the child of a fork."""
        if not (self._stopped.is_set() or (self._thread and self._thread.is_alive())):
            arguments = (weakref.ref(self), self._stopped)
            self._thread = threading.Thread(target=_repeat, args=arguments, name="actorgraph-sampler", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._recorder.leave(self._guardian)

    def _enlist_recorder(self) -> None:
        """The recorder leaves the graph whenever its budget is spent."""
        self._recorder.join(self._guardian)
        if self._stopped.is_set():
            self._recorder.leave(self._guardian)

    def _read_totals(self) -> dict[str, int]:
        metrics = self._guardian.metrics
        metrics.catch_up(PERIOD / 2)
        runs = dict(metrics.runs)
        steps = sum(metrics.barrier_seconds.counts)
        return {"steps": steps, "runs": sum(runs.values()), "failures": runs.get("failed", 0)}

    def _read_buckets(self) -> dict[str, list[int]]:
        return {name: list(tally.durations.counts) for name, tally in list(self._guardian.metrics.nodes.items())}

    def sample(self) -> None:
        self._enlist_recorder()
        totals, buckets, now = self._read_totals(), self._read_buckets(), time.monotonic()
        rates = {name: max(total - self._totals[name], 0) / (now - self._at) for name, total in totals.items()}
        recent = [0] * (len(BOUNDS) + 1)
        for name, counts in buckets.items():
            if counts != (before := self._buckets.get(name)):
                for index, count in enumerate(counts):
                    recent[index] += max(count - (before[index] if before else 0), 0)
        self._at, self._totals, self._buckets = now, totals, buckets
        running = queued = 0
        for node in self._guardian.topology.nodes.values():
            if admission := node.actor and node.actor.admission:
                running, queued = running + len(admission.running), queued + admission.waiting
                if admission.circuit:
                    self._events.circuit(node.name, admission.circuit.state != "closed")
        self.samples.add(**rates, p50=quantile(recent, 0.5), p95=quantile(recent, 0.95), running=running, queued=queued)
        self._note_edits()

    def _note_edits(self) -> None:
        old, new = self._topology, self._guardian.topology
        if new is old:
            return
        self._topology = new
        changes = {
            "added": [name for name in new.nodes if name not in old.nodes],
            "removed": [name for name in old.nodes if name not in new.nodes],
            "replaced": [name for name, node in new.nodes.items() if old.nodes.get(name, node).call is not node.call],
        }
        for name in changes["removed"]:
            self._events.forget(name)
        told = [f"{verb} {', '.join(map(repr, islice(names, 12)))}" for verb, names in changes.items() if names]
        self._events.note("busy", "edit", f"Version {new.version}: {'; '.join(told) or 'edges or policies changed'}.")


def _repeat(reference: weakref.ref[Sampler], stopped: threading.Event) -> None:
    while not stopped.wait(PERIOD) and (sampler := reference()):
        try:
            sampler.sample()
        except Exception as error:
            log("error", "dashboard sample failed", error=describe(error))
        del sampler


def quantile(counts: Sequence[int], share: float) -> float | None:
    """Estimated as Prometheus does, along a straight line through the bucket that it falls in."""
    rank = share * sum(counts)
    for index, count in enumerate(counts):
        if count and rank <= count:
            low = BOUNDS[index - 1] if index else 0.0
            return low if index == len(BOUNDS) else low + (BOUNDS[index] - low) * rank / count
        rank -= count
    return None

"""Graphs' counters as Prometheus metrics. Imported on first use, since prometheus_client is slow to load."""

import threading
import weakref
from collections.abc import Container, Iterator
from itertools import accumulate, chain, count
from typing import Literal, NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.metrics import PLANNED
from actorgraph.actors.tallies import Histogram, NodeTally
from actorgraph.api.insight.node_reasons import oldest_attempt
from actorgraph.api.insight.survey import PATIENCE, census_of
from actorgraph.api.insight.wording import encodable
from actorgraph.engine.admission import Admission
from actorgraph.graph.parts import Node

FAMILIES: dict[str, tuple[Literal["counter", "gauge", "histogram"], str]] = {
    "runs": ("counter", "Runs that have ended, by outcome."),
    "live_runs": ("gauge", "Runs that have begun and not ended."),
    "run_seconds": ("histogram", "How long runs took."),
    "supersteps": ("counter", "Supersteps that passed their barrier."),
    "barrier_seconds": ("histogram", "Time in a barrier's reducers and routers."),
    "edits": ("counter", "Edits of the live graph."),
    "tasks": ("counter", "Tasks that have ended, by outcome."),
    "retries": ("counter", "Failed attempts that were to be tried again."),
    "fallbacks": ("counter", "Failed tasks that went to their fallback."),
    "timeouts": ("counter", "Attempts that timed out."),
    "restarts": ("counter", "Restarts of a node's instance or actor."),
    "node_seconds": ("histogram", "How long attempts took."),
    "running_tasks": ("gauge", "Tasks that hold a slot of the node."),
    "oldest_attempt_seconds": ("gauge", "Age of the node's oldest running attempt."),
    "abandoned_calls": ("gauge", "Calls that timed out or were cancelled, and still hold a thread."),
    "node_paused": ("gauge", "1 while an operator has paused the node."),
    "circuit_state": ("gauge", "0 closed, 1 half open, 2 open."),
    "mailbox_depth": ("gauge", "Tasks that wait to start, retries included."),
    "mailbox_fill_ratio": ("gauge", "Runs that wait for the node, as a share of its mailbox_size."),
    "mailbox_wait_seconds": ("histogram", "How long tasks waited, of those that could not start at once."),
    "open_interrupts": ("gauge", "Stored questions that wait for an answer."),
    "threads": ("gauge", "Stored threads, by status."),
    "commit_seconds": ("histogram", "How long the store's transactions took."),
    "commit_batch_size": ("histogram", "Writes that shared one transaction."),
    "commit_failures": ("counter", "Transactions that failed."),
    "store_bytes": ("gauge", "Bytes in use in the store."),
}
_RUN_OUTCOMES = ("done", "paused", "failed", "cancelled")
_TASK_OUTCOMES = ("succeeded", "failed", "refused", "paused", "cancelled", "cached")
_CIRCUIT = {"closed": 0, "half_open": 1, "open": 2}
_UNUSED = NodeTally()
Labels = dict[str, str]
Bounds = tuple[float, ...]
"""A histogram's; empty for other kinds."""


class _Scrape(Collector):
    """One reading. Values are kept apart from their series, which seldom change from one reading to the next."""

    def __init__(self) -> None:
        self.series: dict[str, list[tuple[Labels, Bounds]]] = {name: [] for name in FAMILIES}
        self.values: dict[str, list[float]] = {name: [] for name in FAMILIES}

    def put(self, name: str, labels: Labels, value: float) -> None:
        self.series[name].append((labels, ()))
        self.values[name].append(value)

    def put_histogram(self, name: str, labels: Labels, histogram: Histogram) -> None:
        counts = list(accumulate(histogram.counts[:]))
        self.series[name].append((labels, histogram.bounds))
        self.values[name] += (*counts, counts[-1], histogram.total)

    def collect(self) -> Iterator[Metric]:
        for name, values in self.values.items():
            if values:
                family = _family(name)
                keys = (key for each in self.series[name] for key in _sample_keys(family, *each))
                family.samples = [Sample(*key, value) for key, value in zip(keys, values, strict=True)]
                yield family

    def add(self, label: str, guardian: Guardian, store: CheckpointActor | None) -> None:
        self._add_graph({"graph": label}, guardian)
        if store:
            self._add_store({"graph": label}, store, guardian.setting.name)

    def _add_graph(self, labels: Labels, guardian: Guardian) -> None:
        metrics, nodes, now = guardian.metrics, guardian.topology.nodes, guardian.setting.now()
        metrics.catch_up(PATIENCE)
        for outcome in _RUN_OUTCOMES:
            self.put("runs", {**labels, "outcome": outcome}, metrics.runs[outcome])
        self.put("live_runs", labels, len(guardian.runs))
        self.put("supersteps", labels, sum(metrics.barrier_seconds.counts))
        self.put("edits", labels, guardian.edits)
        self.put_histogram("run_seconds", labels, metrics.run_seconds)
        self.put_histogram("barrier_seconds", labels, metrics.barrier_seconds)
        tallies, taken = dict(metrics.nodes), set[str]()
        for name in (*nodes, *({PLANNED} & tallies.keys() - nodes.keys())):
            taken.add(label := _unique(name, taken))
            of_node = {**labels, "node": label}
            self._add_tally(of_node, tallies.get(name, _UNUSED))
            if name in nodes:
                self._add_load(of_node, nodes[name], now)

    def _add_tally(self, labels: Labels, tally: NodeTally) -> None:
        for outcome in _TASK_OUTCOMES:
            self.put("tasks", {**labels, "outcome": outcome}, getattr(tally, outcome))
        for name in ("retries", "fallbacks", "timeouts", "restarts"):
            self.put(name, labels, getattr(tally, name))
        # Histograms are most of a scrape, and most nodes never have a queue.
        for name, histogram in (("node_seconds", tally.durations), ("mailbox_wait_seconds", tally.waits)):
            if any(histogram.counts):
                self.put_histogram(name, labels, histogram)

    def _add_load(self, labels: Labels, node: Node, now: float) -> None:
        admission = node.actor.admission if node.actor else Admission(node.name, node.policy)
        oldest = node.actor and oldest_attempt(node.actor)
        self.put("running_tasks", labels, len(admission.running))
        self.put("oldest_attempt_seconds", labels, max(now - oldest[0], 0) if oldest else 0)
        self.put("abandoned_calls", labels, admission.abandoned)
        self.put("node_paused", labels, int(admission.paused))
        self.put("mailbox_depth", labels, admission.waiting)
        self.put("mailbox_fill_ratio", labels, len(admission.lines) / max(admission.policy.mailbox_size, 1))
        if admission.circuit:
            self.put("circuit_state", labels, _CIRCUIT[admission.circuit.state])

    def _add_store(self, labels: Labels, store: CheckpointActor, graph: str) -> None:
        census = census_of(store)
        self.put("open_interrupts", labels, census.open_interrupts(graph))
        for status, threads in census.statuses(graph).items():
            self.put("threads", {**labels, "status": status}, threads)
        self.put_histogram("commit_seconds", labels, store.commit_seconds)
        self.put_histogram("commit_batch_size", labels, store.batch_sizes)
        self.put("commit_failures", labels, store.failures)
        if census.size is not None:
            self.put("store_bytes", labels, census.size)


def _family(name: str) -> Metric:
    kind, text = FAMILIES[name]
    return Metric(f"actorgraph_{name}", text, kind)


def _sample_keys(family: Metric, labels: Labels, bounds: Bounds) -> list[tuple[str, Labels]]:
    """The name and labels of each sample of a series, in the order that `_Scrape` keeps their values."""
    if family.type != "histogram":
        return [(f"{family.name}_total" if family.type == "counter" else family.name, labels)]
    limits = (*(repr(float(bound)) for bound in bounds), "+Inf")
    buckets = [(f"{family.name}_bucket", {**labels, "le": limit}) for limit in limits]
    return [*buckets, (f"{family.name}_count", labels), (f"{family.name}_sum", labels)]


def _unique(name: str, taken: Container[str]) -> str:
    if (name := encodable(name)) not in taken:
        return name
    return next(numbered for number in count(2) if (numbered := f"{name}#{number}") not in taken)


class _Template(NamedTuple):
    series: dict[str, list[tuple[Labels, Bounds]]]
    text: str
    """prometheus_client's text for those series, with `%r` in place of each value."""


_templates: weakref.WeakKeyDictionary[Guardian, _Template] = weakref.WeakKeyDictionary()


def text_of(guardian: Guardian, store: CheckpointActor | None) -> str:
    """One graph's metrics. Escaping names and labels is nearly all the work, so it is redone only when they change."""
    scrape = _Scrape()
    scrape.add(encodable(guardian.setting.name), guardian, store)
    template = _templates.get(guardian)
    if template is None or template.series != scrape.series:
        lines = generate_latest(scrape).decode().replace("%", "%%").split("\n")[:-1]
        blanked = (f"{line}\n" if line.startswith("#") else f"{line.rpartition(' ')[0]} %r\n" for line in lines)
        template = _templates[guardian] = _Template(scrape.series, "".join(blanked))
    return template.text % tuple(map(float, chain.from_iterable(scrape.values.values())))


class GraphCollector(Collector):
    """Exports any number of graphs, and keeps none of them alive.

    A second graph of one name is labelled `name#2`. Summed under one label, their counters would fall when either
    was dropped, which Prometheus reads as a burst.
    """

    def __init__(self) -> None:
        self._graphs: dict[str, tuple[weakref.ref[Guardian], weakref.ref[CheckpointActor] | None]] = {}
        self._adding = threading.Lock()

    def add(self, guardian: Guardian, store: CheckpointActor | None) -> None:
        with self._adding:
            graphs = {label: refs for label, refs in self._graphs.items() if refs[0]() is not None}
            known = next((label for label, refs in graphs.items() if refs[0]() is guardian), None)
            if known is None or store:
                label = known or _unique(guardian.setting.name, graphs)
                graphs[label] = (weakref.ref(guardian), weakref.ref(store) if store else None)
            self._graphs = graphs

    def describe(self) -> Iterator[Metric]:
        return map(_family, FAMILIES)

    def collect(self) -> Iterator[Metric]:
        scrape = _Scrape()
        for label, (guardian_ref, store_ref) in self._graphs.items():
            if guardian := guardian_ref():
                scrape.add(label, guardian, store_ref() if store_ref else None)
        return scrape.collect()


_collectors: weakref.WeakKeyDictionary[CollectorRegistry, GraphCollector] = weakref.WeakKeyDictionary()
_registering = threading.Lock()


def collector_in(registry: CollectorRegistry) -> GraphCollector:
    """A registry takes each metric name once, so all of its graphs share one collector."""
    with _registering:
        if registry not in _collectors:
            registry.register(collector := GraphCollector())
            _collectors[registry] = collector
        return _collectors[registry]

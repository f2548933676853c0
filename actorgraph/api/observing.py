"""The calls that say how a graph is doing. Each is safe on any thread, and no stuck actor can hang one."""

from math import inf
from typing import TYPE_CHECKING, Any

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.api import configs
from actorgraph.api.base import State
from actorgraph.api.insight.health import SLOW_AFTER, Health, health_of, overview
from actorgraph.api.insight.run_reasons import run_reason, store_trouble
from actorgraph.api.insight.stacks import Stacks
from actorgraph.api.insight.survey import PATIENCE, in_background
from actorgraph.api.insight.thread_reasons import thread_reason, unknown_thread
from actorgraph.api.insight.wording import Reason, cause, count, encodable
from actorgraph.api.recovery import Recovering
from actorgraph.errors import ActorGraphError
from actorgraph.store.records import Address

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry
    from prometheus_client.registry import Collector


class Observing(Recovering[State]):
    def metrics(self) -> str:
        """This graph's metrics as Prometheus text. They count everything that finished before the call."""
        from actorgraph.api.insight.exporting import text_of

        return text_of(self.guardian, self.checkpoints)

    def collector(self) -> "Collector":
        """A prometheus_client collector of this graph alone. To share a registry, use `register_metrics`."""
        from actorgraph.api.insight.exporting import GraphCollector

        collector = GraphCollector()
        collector.add(self.guardian, self.checkpoints)
        return collector

    def register_metrics(self, registry: "CollectorRegistry | None" = None) -> None:
        """Export through `registry`, by default prometheus_client's own, for as long as this graph lives."""
        from prometheus_client import REGISTRY

        from actorgraph.api.insight.exporting import collector_in

        collector_in(REGISTRY if registry is None else registry).add(self.guardian, self.checkpoints)

    def health(self, *, slow_after: float = SLOW_AFTER) -> Health:
        """The nodes, live runs and store as they are now. A call that has run `slow_after` seconds counts as hung."""
        self.guardian.metrics.catch_up(PATIENCE)
        return health_of(self.guardian, self.checkpoints, slow_after)

    def why(self, id: Any = None) -> str:
        """One sentence on what a thread or a live run waits for; with no id, a line for each problem and run."""
        return "\n".join(overview(self.health())) if id is None else self.explain(id).text

    def explain(self, id: Any) -> Reason:
        """`why`'s sentence as `text`, with a word for programs as `kind`."""
        name = configs.thread_name(id)
        runs = [run for run in list(self.guardian.runs) if name in (run.request.thread_id, run.id)]
        if not runs:
            return self._stored_reason(name)
        # Of several runs on one thread, the one that holds it explains the others.
        run = next((each for each in runs if each.frame is not None), runs[0])
        kind, text = run_reason(run, Stacks())
        queued = sum(each.frame is None for each in runs if each is not run)
        return Reason(kind, f"{text[:-1]}; the thread has {count(queued, 'more run')} queued." if queued else text)

    def _stored_reason(self, thread_id: str) -> Reason:
        if (store := self.checkpoints) is None:
            return unknown_thread(thread_id)
        try:
            reason = in_background(lambda: self._read_reason(store, thread_id)).result(5 * PATIENCE)
        except Exception as error:
            fault = "the store does not answer" if type(error) is TimeoutError else cause(str(error) or repr(error))
            return Reason("store", encodable(f"Thread {thread_id!r} cannot be read: {fault}."))
        if reason.kind in ("unknown", "crashed") and (trouble := store_trouble(store, inf)):
            state = "is not stored" if reason.kind == "unknown" else "is unfinished"
            return Reason("store", f"Thread {thread_id!r} {state}, and the store is failing: {trouble}.")
        return reason

    def _read_reason(self, store: CheckpointActor, thread_id: str) -> Reason:
        misfit = None
        try:
            self._check(Address(thread_id))
        except ActorGraphError as error:
            misfit = str(error)
        return thread_reason(store, thread_id, graph=self.name, misfit=misfit)

"""The calls that say how a graph is doing. Each is safe on any thread, and no stuck actor can hang one."""

from typing import TYPE_CHECKING, Any

from actorgraph.api import configs
from actorgraph.api.base import State
from actorgraph.api.insight.health import Health, health_of, overview
from actorgraph.api.insight.node_reasons import Reason
from actorgraph.api.insight.run_reasons import run_reason, store_trouble
from actorgraph.api.insight.stacks import Stacks
from actorgraph.api.insight.survey import PATIENCE, aside
from actorgraph.api.insight.thread_reasons import thread_reason, unknown_thread
from actorgraph.api.insight.wording import cause, count, encodable
from actorgraph.api.recovery import Recovering
from actorgraph.errors import ActorGraphError
from actorgraph.store.records import Address

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry
    from prometheus_client.registry import Collector


class Observing(Recovering[State]):
    def metrics(self) -> str:
        """This graph's metrics as Prometheus text. They count everything that finished before the call."""
        from prometheus_client import generate_latest

        return generate_latest(self.collector()).decode()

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

    def health(self, *, slow_after: float = 60.0) -> Health:
        """The nodes, live runs and store as they are now. A call that has run `slow_after` seconds counts as hung."""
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
        unknown = unknown_thread(thread_id)
        if (store := self.checkpoints) is None:
            return unknown
        try:
            reason = aside(lambda: self._read_reason(thread_id)).result(5 * PATIENCE)
        except Exception as error:
            fault = "the store does not answer" if type(error) is TimeoutError else cause(str(error) or repr(error))
            return Reason("store", encodable(f"Thread {thread_id!r} cannot be read: {fault}."))
        if reason and reason.kind == "crashed" and Address(thread_id).head in store.owners.queues:
            return Reason("elsewhere", f"Thread {thread_id!r} is held by another graph or call of this process.")
        if (reason is None or reason.kind == "crashed") and (trouble := store_trouble(store, float("inf"))):
            state = "is not stored" if reason is None else "is unfinished"
            return Reason("store", f"Thread {thread_id!r} {state}, and the store is failing: {trouble}.")
        return reason or unknown

    def _read_reason(self, thread_id: str) -> Reason | None:
        reader, address, misfit = self._checkpoints("why").reader, Address(thread_id), None
        head, _ = reader.head(address)
        try:
            if head and (head.given is None or head.given.graph == self.name):
                self._check(self, address)
        except ActorGraphError as error:
            misfit = str(error)
        return thread_reason(reader.saver, thread_id, misfit=misfit, locks=self.checkpointer)

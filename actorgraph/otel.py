"""OpenTelemetry spans for runs and attempts. Needs the `otel` extra."""

from typing import Any

from msgspec import Struct

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.watchers import Watcher
from actorgraph.api.compiled import CompiledGraph
from actorgraph.commands import GraphInterrupt
from actorgraph.events import CircuitClose, CircuitOpen, Event, NodeFallback, NodeRetry

try:
    from opentelemetry import context, trace
except ImportError as error:
    raise ImportError("tracing needs opentelemetry-api.\nRun: pip install 'actorgraph[otel]'") from error

__all__ = ["instrument"]


def instrument(graph: CompiledGraph[Any], tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace the later runs of `graph` and of its subgraph nodes, with the global provider unless one is given.

    Calling it again replaces the provider.
    """
    tracer = trace.get_tracer("actorgraph", tracer_provider=tracer_provider)
    pending, seen = {graph.guardian}, set[Guardian]()
    while pending:  # Edits can make graphs hold one another.
        seen.add(guardian := pending.pop())
        guardian.watchers = (*(each for each in guardian.watchers if not isinstance(each, _Spans)), _Spans(tracer))
        pending |= {node.subgraph.guardian for node in guardian.topology.nodes.values() if node.subgraph} - seen


class _Open(Struct):
    span: trace.Span
    attempts: dict[Attempt, trace.Span] = {}


class _Spans(Watcher):
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._runs: dict[Supervisor, _Open] = {}

    def run_started(self, run: Supervisor) -> None:
        attributes = {"actorgraph.graph": run.name, "actorgraph.run_id": run.id}
        if run.request.thread_id is not None:
            attributes["actorgraph.thread_id"] = run.request.thread_id
        # The run's context is its own copy of the caller's, so nothing attached there needs detaching.
        self._runs[run] = _Open(run.context.run(self._enter, f"run {run.name}", attributes))

    def attempt_started(self, task: Task, attempt: Attempt) -> None:
        if opened := self._runs.get(task.run):
            attributes = {
                "actorgraph.node": task.name,
                "actorgraph.step": task.frame.step + 1,
                "actorgraph.attempt": task.attempts,
                "actorgraph.task_id": task.id,
            }
            name = "planned" if task.node.origin == "planned" else task.name  # Span names must be few.
            opened.attempts[attempt] = self._enter(f"{'handler' if task.handling else 'node'} {name}", attributes)

    def _enter(self, name: str, attributes: dict[str, Any]) -> trace.Span:
        span = self._tracer.start_span(name, attributes=attributes)
        context.attach(trace.set_span_in_context(span))
        return span

    def attempt_ended(self, task: Task, attempt: Attempt) -> None:
        opened = self._runs.get(task.run)
        if opened and (span := opened.attempts.pop(attempt, None)):
            if attempt.task is None:
                _end(span, "abandoned")
            elif isinstance(attempt.error, GraphInterrupt):
                _end(span, "paused")
            else:
                _end(span, "done" if attempt.error is None else "failed", attempt.error)

    def event(self, run: Supervisor, event: Event) -> None:
        if isinstance(event, NodeRetry | NodeFallback | CircuitOpen | CircuitClose) and (opened := self._runs.get(run)):
            attributes = {"actorgraph.node": event.node}
            if isinstance(event, NodeRetry | NodeFallback):
                attributes["error.type"] = type(event.error).__name__
            opened.span.add_event(type(event).__name__, attributes)

    def run_ended(self, run: Supervisor) -> None:
        if opened := self._runs.pop(run, None):
            for attempt in list(opened.attempts):  # A call that was given up may never return.
                if span := opened.attempts.pop(attempt, None):
                    _end(span, "abandoned")
            _end(opened.span, run.status, run.error if run.status == "failed" else None)


def _end(span: trace.Span, status: str, error: BaseException | None = None) -> None:
    span.set_attribute("actorgraph.status", status)
    if error is not None:
        span.set_attribute("error.type", type(error).__name__)
        span.record_exception(error)
    if error is not None or status == "abandoned":
        span.set_status(trace.StatusCode.ERROR)
    span.end()

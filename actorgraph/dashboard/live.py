"""A running graph, as the dashboard shows it. It reads what actors have published, and waits for none of them."""

import os
import time
from typing import Any

from msgspec import to_builtins

from actorgraph.actors.supervisor import Supervisor
from actorgraph.api.compiled import CompiledGraph
from actorgraph.api.insight.health import SLOW_AFTER, NodeHealth, RunHealth, health_of
from actorgraph.api.insight.node_reasons import attempts_of
from actorgraph.api.insight.run_reasons import run_reason, step_of, unfinished
from actorgraph.api.insight.stacks import Stacks
from actorgraph.api.insight.thread_reasons import lenient_reader
from actorgraph.api.supplies import Suppliers
from actorgraph.dashboard.controls import Controls, order_in
from actorgraph.dashboard.exchange import Refusal
from actorgraph.dashboard.history import MAX_SPANS, EventLog, Span, Timeline
from actorgraph.dashboard.previews import Previewer
from actorgraph.dashboard.recorder import PER_SECOND, Recorder, Recording
from actorgraph.dashboard.sampler import Sampler
from actorgraph.dashboard.threads import ThreadLister, structure_of
from actorgraph.logs import log

_WAITING_SECONDS, _RECENT_SECONDS = 1.0, 30.0
_MAX_WAITING = 20
_TONES = ("bad", "warn", "busy", "ok", "idle")
_TROUBLES = {"hung": "hung", "circuit": "circuit open", "restart": "restarting", "mailbox": "mailbox full"}
_NODE_FIELDS = (
    *("name", "why", "running", "circuit", "succeeded", "retries", "timeouts", "restarts"),
    *("last_error", "last_error_at"),
)


class LiveGraph:
    def __init__(self, graph: CompiledGraph[Any], previewer: Previewer, suppliers: Suppliers) -> None:
        self._graph, self._guardian, self._instance = graph, graph.guardian, os.urandom(6).hex()
        self._events = EventLog()
        self._recorder = Recorder(previewer, self._events)
        self._sampler = Sampler(graph.guardian, self._events, self._recorder)
        self._controls = Controls(graph, suppliers)
        store = graph.checkpoints
        self._threads = ThreadLister(lenient_reader(store), previewer, graph.name) if store else None

    def close(self) -> None:
        self._sampler.stop()

    def overview(self, after_event: int, after_sample: int) -> dict[str, Any]:
        self._sampler.keep_going()
        health = health_of(self._guardian, None, SLOW_AFTER)  # Without the store, which could be slow to read.
        nodes = [self._node_row(node) for node in health.nodes.values()]
        nodes.sort(key=lambda row: (_TONES.index(row["tone"]), -row["queued"], -row["failed"], row["name"]))
        waiting = [_waiting_row(run) for run in health.runs[:_MAX_WAITING] if run.seconds >= _WAITING_SECONDS]
        sampled = f"Runs are sampled past {PER_SECOND} runs and attempts a second. Counts and charts cover them all."
        return {
            "name": health.graph,
            "instance": self._instance,
            "is_store": False,
            "shape": self._guardian.edits,
            "trouble": self.trouble(),
            "is_degraded": health.status == "degraded",
            "active": health.live_runs,
            "failed": self._guardian.metrics.runs["failed"],
            "nodes": nodes,
            "waiting": waiting,
            "runs": [each.summary() for each in self._recorder.timelines()],
            "note": sampled if self._recorder.is_sampling else "Every run is recorded; the newest are kept.",
            "events": self._events.after(after_event),
            "samples": self._sampler.samples.after(after_sample),
        }

    def _node_row(self, health: NodeHealth) -> dict[str, Any]:
        node = self._guardian.topology.nodes.get(health.name)
        tone, condition = _condition(health)
        return {name: getattr(health, name) for name in _NODE_FIELDS} | {
            "tone": tone,
            "condition": condition,
            "queued": health.waiting,
            "failed": health.failed + health.refused,
            "mean": health.mean_seconds,
            "paused": bool(node and node.actor and node.actor.admission.paused),
        }

    def structure(self, run: str | None) -> dict[str, Any]:
        return structure_of(self._guardian.topology.outline)

    def timeline(self, run: str) -> dict[str, Any]:
        live = next((each for each in list(self._guardian.runs) if each.id == run), None)
        recording, timeline = self._recorder.live.get(run), self._recorder.timeline(run)
        if timeline is None:
            if live is None:
                raise Refusal(404, "This run has ended, and its timeline is not among those kept.")
            began = time.time() - (live.now() - live.began)
            timeline = Timeline(run, live.request.thread_id, began, note="This run is not being recorded.")
        shown: dict[str, Any] = timeline.in_full() | {"why": live and run_reason(live, Stacks()).text}
        if recording and live:
            shown["spans"] = _until_now(shown["spans"], recording, live)
        return shown

    def stacks(self, node: str) -> list[dict[str, Any]]:
        """The node's calls in flight, with those that stand on the same line as one."""
        found = self._guardian.topology.nodes.get(node)
        if found is None or (actor := found.actor) is None:
            return []
        stacks, now = Stacks(), self._guardian.setting.now()
        ages: dict[tuple[str, ...], list[float]] = {}
        for attempt in (*list(actor.abandoned), *attempts_of(actor)):
            if (started := attempt.started) is not None and (lines := stacks.of(attempt)):
                ages.setdefault(tuple(map(str, lines)), []).append(now - started)
        return [{"lines": lines, "calls": len(each), "seconds": max(each)} for lines, each in ages.items()]

    def approvals(self) -> dict[str, Any]:
        return self._threads.approvals() if self._threads else {"approvals": [], "total": 0, "note": ""}

    def health(self) -> dict[str, Any]:
        return dict(to_builtins(self._graph.health()))

    def why(self, thread_id: str | None) -> dict[str, str]:
        if not thread_id:
            return {"why": self._graph.why(), "kind": "overview"}
        kind, text = self._graph.explain(thread_id)
        return {"why": text, "kind": kind}

    def metrics(self) -> str:
        return self._graph.metrics()

    def trouble(self) -> str | None:
        store = self._graph.checkpoints
        return "closed" if self._guardian.is_closed else "store failing" if store and store.last_error else None

    def control(self, body: bytes) -> None:
        order = order_in(body)
        try:
            target = self._controls.obey(order)
        finally:
            if self._threads and order.thread is not None:
                self._threads.refresh_soon()
        self._events.note("busy", "control", f"{order.action} on {target}.")
        log("warning", "dashboard control", graph=self._graph.name, action=order.action, target=target)


def _waiting_row(run: RunHealth) -> dict[str, Any]:
    tone = "warn" if run.seconds >= _RECENT_SECONDS else "busy"
    return {"id": run.id, "thread": run.thread_id, "seconds": run.seconds, "why": run.why, "tone": tone}


def _condition(node: NodeHealth) -> tuple[str, str]:
    """The tone and the words of a node's badge."""
    if node.status == "circuit" and node.circuit == "half_open":
        return "warn", "probing"
    if node.status == "paused":
        return "warn", "paused"
    if node.status != "ok":
        return "bad", _TROUBLES.get(node.status, node.status)
    if node.last_error_at and time.time() - node.last_error_at < _RECENT_SECONDS:
        return "warn", "recent errors"
    if node.waiting or node.running:
        return "busy", "queueing" if node.waiting else "running"
    return ("ok", "ok") if node.succeeded else ("idle", "idle")


def _until_now(spans: list[dict[str, Any]], recording: Recording, run: Supervisor) -> list[dict[str, Any]]:
    """Stretch the attempts that are running, and add the tasks that wait for their next."""
    now = recording.elapsed()
    spans = [span | {"end": now} if span["status"] == "running" else span for span in spans]
    for task in [each for each in unfinished(run) if each.attempt is None][:MAX_SPANS]:
        earlier = recording.latest.get(task.known_id or "")
        ready = earlier.end if earlier else recording.barrier_at
        spans.append(to_builtins(Span(task.name, step_of(run), task.attempts + 1, ready, now, now, "queued")))
    return spans

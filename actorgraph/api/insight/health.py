"""A graph's health at one moment, as plain data."""

import time
from typing import Literal

from msgspec import Struct

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.metrics import MetricsActor
from actorgraph.actors.node import NodeActor
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.tallies import FAILURES, NodeTally
from actorgraph.api.insight.node_reasons import node_trouble, oldest_attempt
from actorgraph.api.insight.run_reasons import run_reason, step_of, store_trouble, unfinished
from actorgraph.api.insight.stacks import CodeLine, Stacks
from actorgraph.api.insight.survey import census_of, stalled_for
from actorgraph.api.insight.wording import cause, count, encodable, listed, span
from actorgraph.graph.parts import Node

MAX_RUNS = 100
SLOW_AFTER = 60.0
_LISTED_RUNS = 20
_SLOW_COMMIT = 5.0
_UNSTEADY_SECONDS = 60.0
_UNUSED = NodeTally()

StoreStatus = Literal["ok", "slow", "unsteady", "failing"]


class NodeHealth(Struct, kw_only=True):
    name: str
    status: str = "ok"
    """Or "hung", "circuit", "restart", "mailbox", "paused" or "failing", with `why` to explain."""
    why: str | None = None
    running: int = 0
    waiting: int = 0
    circuit: Literal["closed", "open", "half_open"] | None
    succeeded: int
    failed: int
    refused: int
    retries: int
    timeouts: int
    restarts: int
    mean_seconds: float | None
    last_error: str | None
    last_error_at: float | None
    """In seconds since the epoch."""
    running_seconds: float | None = None
    stack: list[CodeLine] = []
    """Of the call that has run longest, outermost first."""


class RunHealth(Struct):
    id: str
    thread_id: str | None
    step: int
    seconds: float
    nodes: list[str]
    """Those that the step still waits for."""
    waits_for: str
    why: str


class StoreHealth(Struct, kw_only=True):
    kind: str
    status: StoreStatus
    why: str | None
    commits: int
    failures: int
    last_error: str | None
    last_error_at: float | None = None
    """Of a failed commit, in seconds since the epoch."""
    bytes: int | None
    threads: dict[str, int]
    """This graph's, by status."""
    open_interrupts: int
    other_graphs: dict[str, int] = {}
    """By graph name, how many unfinished threads were last run under that name and not this graph's."""


class Health(Struct, kw_only=True):
    graph: str
    version: int
    status: Literal["ok", "degraded", "failing", "closed"]
    problems: list[str]
    nodes: dict[str, NodeHealth]
    live_runs: int
    runs: list[RunHealth]
    """The oldest `MAX_RUNS` of them."""
    store: StoreHealth | None


def health_of(guardian: Guardian, store: CheckpointActor | None, slow_after: float) -> Health:
    name, topology = guardian.setting.name, guardian.topology
    stored = _store(store, name, min(slow_after, _SLOW_COMMIT)) if store else None
    stacks, now, runs = Stacks(), guardian.setting.now(), list(guardian.runs)
    nodes = [_node(node, guardian, now, stacks, slow_after) for node in topology.nodes.values()]
    problems = [each.why for each in (stored, *nodes) if each and each.why]
    problems = problems or _failing_runs(guardian.metrics)
    is_failing = stored is not None and stored.status == "failing"
    return Health(
        graph=encodable(name),
        version=topology.version,
        status="closed" if guardian.is_closed else "failing" if is_failing else "degraded" if problems else "ok",
        problems=problems,
        nodes={node.name: node for node in nodes},
        live_runs=len(runs),
        runs=[_run(run, now, stacks) for run in runs[:MAX_RUNS]],
        store=stored,
    )


def overview(health: Health) -> list[str]:
    """A sentence for each problem, and for each of the oldest runs."""
    lines = [*health.problems, *(run.why for run in health.runs[:_LISTED_RUNS])]
    if health.live_runs > _LISTED_RUNS:
        lines.append(f"And {count(health.live_runs - _LISTED_RUNS, 'newer run')}.")
    if not health.live_runs:
        lines.append("No run is live.")
    if health.store and (paused := health.store.threads["paused"]):
        lines.append(f"The store has {count(paused, 'paused thread')}.")
    if health.store and health.store.other_graphs:
        lines.append(left_out(health.store.other_graphs))
    return lines


def left_out(other_graphs: dict[str, int]) -> str:
    """After a rename, these are the graph's own threads, so they must not go unmentioned."""
    threads = count(sum(other_graphs.values()), "unfinished thread")
    return f"Not counted here: {threads} that last ran under another graph name ({listed(other_graphs)})."


def _failing_runs(metrics: MetricsActor) -> list[str]:
    """For failures that no one node explains, such as a router's."""
    runs = metrics.recent_failures.out_of(metrics.successes)
    return [] if runs is None else [f"{FAILURES} of the last {runs} runs failed; each is logged as 'run failed'."]


def _node(node: Node, guardian: Guardian, now: float, stacks: Stacks, slow_after: float) -> NodeHealth:
    tally = guardian.metrics.nodes.get(node.name, _UNUSED)
    attempts = sum(tally.durations.counts)
    health = NodeHealth(
        name=encodable(node.name),
        circuit="closed" if node.policy.circuit_breaker else None,
        succeeded=tally.succeeded,
        failed=tally.failed,
        refused=tally.refused,
        retries=tally.retries,
        timeouts=tally.timeouts,
        restarts=tally.restarts,
        mean_seconds=tally.durations.total / attempts if attempts else None,
        last_error=tally.last_error,
        last_error_at=tally.last_error_at or None,
    )
    if node.actor:
        _add_load(health, node.actor, now, stacks)
        if trouble := node_trouble(node.actor, now, stacks, slow_after):
            health.status, health.why = trouble.kind, encodable(f"Node {node.name!r}: {trouble.text}.")
    return health


def _add_load(health: NodeHealth, actor: NodeActor, now: float, stacks: Stacks) -> None:
    admission = actor.admission
    health.running, health.waiting = len(admission.running), admission.waiting
    health.circuit = admission.circuit.state if admission.circuit else None
    if oldest := oldest_attempt(actor):
        health.running_seconds, health.stack = max(now - oldest[0], 0.0), stacks.of(oldest[1])
    elif abandoned := list(actor.abandoned):
        health.stack = stacks.of(abandoned[0])


def _run(run: Supervisor, now: float, stacks: Stacks) -> RunHealth:
    thread, nodes = run.request.thread_id, dict.fromkeys(encodable(task.name) for task in unfinished(run))
    age = max(now - run.began, 0.0)
    return RunHealth(run.id, thread and encodable(thread), step_of(run), age, list(nodes), *run_reason(run, stacks))


def _store(store: CheckpointActor, graph: str, slow_after: float) -> StoreHealth:
    census = census_of(store)
    trouble = store_trouble(store, slow_after) or (census.error and f"it cannot be read ({cause(census.error)})")
    if not trouble and (stall := stalled_for(store)) is not None and stall >= slow_after:
        trouble = f"a read has taken {span(stall)} so far"
    error = store.last_error or census.error
    status: StoreStatus = "ok" if not trouble else "failing" if error else "slow"
    failure, failed_at = store.last_failure or (None, None)
    # On a nearly full disk, small commits succeed between the large ones that fail.
    if not trouble and failed_at and (ago := time.time() - failed_at) < _UNSTEADY_SECONDS:
        status, trouble = "unsteady", f"a commit failed {span(ago)} ago ({cause(failure)}), though the last succeeded"
    return StoreHealth(
        kind=type(store.saver).__name__,
        status=status,
        why=f"The store is {status}: {trouble}." if trouble else None,
        commits=sum(store.commit_seconds.counts),
        failures=store.failures,
        last_error=error or failure,
        last_error_at=None if census.error and not store.last_error else failed_at,
        bytes=census.size,
        threads=census.statuses(graph),
        open_interrupts=census.open_interrupts(graph),
        other_graphs={encodable(name): threads for name, threads in census.unfinished_of_others(graph).items()},
    )

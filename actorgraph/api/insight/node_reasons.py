"""Why a node holds a task back, or turns tasks away."""

import time
from math import inf

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.node import NodeActor
from actorgraph.actors.tallies import FAILURES, NodeTally
from actorgraph.api.insight.stacks import CodeLine, Stacks, own_line
from actorgraph.api.insight.wording import Reason, cause, count, span
from actorgraph.engine.admission import Ticket

_MAX_ATTEMPTS = 64
_PAUSED = Reason("paused", "it is paused until resume_node() is called")


def at_line(lines: list[CodeLine]) -> str:
    line = own_line(lines)
    return f", at {line}" if line else ""


def attempts_of(actor: NodeActor) -> list[Attempt]:
    """Those that hold a slot of the node; of very many, the earliest."""
    tickets = list(actor.admission.running)[:_MAX_ATTEMPTS]
    return [attempt for each in tickets if isinstance(each, Task) and (attempt := each.attempt)]


def oldest_attempt(actor: NodeActor) -> tuple[float, Attempt] | None:
    """The call that has run longest, and when it started."""
    if not actor.admission.running:
        return None
    going = [(each.started, each) for each in attempts_of(actor) if each.started is not None and each.ended is None]
    return min(going, key=lambda entry: entry[0], default=None)


def obstacle_reason(actor: NodeActor, ticket: Ticket, now: float, stacks: Stacks) -> Reason | None:
    """What keeps `ticket` from starting, as a clause about the node."""
    admission = actor.admission
    match admission.obstacle(ticket, now):
        case "paused":
            return _PAUSED
        case "circuit":
            return Reason("circuit", _circuit(actor, now))
        case "restart":
            return Reason("restart", _restarts(actor, now))
        case "starting":
            return Reason("starting", f"its instance is being built{_holder(actor, now, stacks)}")
        case "hung":
            return Reason("hung", _abandoned(actor, stacks))
        case "slots":
            taken = len(admission.running)
            slots = "its one slot is" if taken == 1 else f"all {taken} of its slots are"
            return Reason("slots", f"{slots} taken{_holder(actor, now, stacks)}")
        case "rate" if (limit := actor.policy.rate_limit) and admission.rate:
            allowed = f"{count(limit.calls, 'call')} in {span(limit.per)}"
            return Reason("rate", f"its rate limit of {allowed} frees a start in {span(admission.rate.free_at - now)}")
    return None


def is_full(actor: NodeActor) -> bool:
    return bool(actor.admission.waiting) and len(actor.admission.lines) >= actor.policy.mailbox_size


def node_trouble(actor: NodeActor, now: float, stacks: Stacks, slow_after: float) -> Reason | None:
    """What is wrong with a node, as a clause. A node that is merely busy has no trouble."""
    admission = actor.admission
    held = obstacle_reason(actor, Ticket(owner=None, needs_thread=True), now, stacks) if admission.waiting else None
    if is_full(actor):
        full = f"its mailbox is full with {count(len(admission.lines), 'run')}, so others fail with MailboxFullError"
        return Reason("mailbox", f"{full}; {held.text}" if held else full)
    if admission.paused:
        return _PAUSED
    if admission.restarts and now < admission.restarts.ready_at:
        return Reason("restart", _restarts(actor, now))
    if admission.circuit and admission.circuit.state != "closed":
        return Reason("circuit", _circuit(actor, now))
    if actor.abandoned:
        return Reason("hung", _abandoned(actor, stacks))
    if (oldest := oldest_attempt(actor)) and now - oldest[0] >= slow_after:
        return Reason("hung", f"a call has run for {span(now - oldest[0])}{at_line(stacks.of(oldest[1]))}")
    return None if admission.circuit else _failing(actor.tally)


def _failing(tally: NodeTally) -> Reason | None:
    if (tasks := tally.recent_failures.out_of(tally.succeeded)) is None:
        return None
    latest = f"its last error, {span(time.time() - tally.last_error_at)} ago, was {cause(tally.last_error)}"
    return Reason("failing", f"{FAILURES} of its last {tasks} tasks failed; {latest}")


def _circuit(actor: NodeActor, now: float) -> str:
    circuit = actor.admission.circuit
    assert circuit
    refusal = "; until then its tasks fail with CircuitOpenError" if circuit.policy.when_open == "fail" else ""
    if circuit.probe_at == inf and circuit.state == "open":
        return f"its circuit is held open until reset_circuit() is called{refusal}"
    opened = f"its circuit opened after {count(circuit.failures, 'failure')} ({cause(actor.tally.last_error)})"
    if circuit.state == "half_open":
        return f"{opened}, and closes if the probe that is running succeeds{refusal}"
    if circuit.probe_at <= now:
        return f"{opened}, and its next task is the probe"
    return f"{opened}, and the next probe is in {span(circuit.probe_at - now)}{refusal}"


def _restarts(actor: NodeActor, now: float) -> str:
    budget = actor.admission.restarts
    assert budget
    error, wait, policy = cause(actor.tally.last_error), span(budget.ready_at - now), budget.policy
    if not budget.is_spent or policy.max_restarts is None:
        return f"it crashed ({error}), and restart {actor.tally.restarts} is in {wait}"
    return (
        f"it is in a restart loop, with more than {count(policy.max_restarts, 'crash')} in {span(policy.within)} "
        f"({error}), so its tasks fail with RestartLimitError for {wait} or until restart_node() is called"
    )


def _abandoned(actor: NodeActor, stacks: Stacks) -> str:
    attempts = list(actor.abandoned)
    where = at_line(stacks.of(attempts[0])) if attempts else ""
    refusal = ", so new tasks fail with NodeHungError" if len(attempts) >= actor.policy.max_abandoned else ""
    return f"it has {count(len(attempts), 'abandoned call')} still running{where}{refusal}"


def _holder(actor: NodeActor, now: float, stacks: Stacks) -> str:
    oldest = oldest_attempt(actor)
    return f" (by a call that has run for {span(now - oldest[0])}{at_line(stacks.of(oldest[1]))})" if oldest else ""

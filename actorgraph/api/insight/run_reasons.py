"""Why a live run waits, and what happens next."""

import time

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.node import NodeActor
from actorgraph.actors.outlet import LIMIT
from actorgraph.actors.supervisor import Supervisor
from actorgraph.api.insight.node_reasons import at_line, is_full, obstacle_reason
from actorgraph.api.insight.stacks import Stacks
from actorgraph.api.insight.wording import Reason, cause, count, encodable, span

_READER = Reason("reader", "for the reader of its stream, and goes on when that takes the next chunk")


def step_of(run: Supervisor) -> int:
    return run.frame.step + 1 if run.frame else 0


def unfinished(run: Supervisor) -> list[Task]:
    return [task for task in list(run.tasks) if task.is_open and not task.is_settled]


def run_reason(run: Supervisor, stacks: Stacks) -> Reason:
    """A whole sentence."""
    thread = run.request.thread_id
    who = f"Run {run.id}" if thread is None else f"Thread {thread!r}"
    kind, text = _wait(run, stacks)
    return Reason(kind, encodable(f"{who} waits {text}."))


def store_trouble(store: CheckpointActor, slow_after: float) -> str | None:
    since = store.committing_since
    if since is not None and (taken := time.monotonic() - since) >= slow_after:
        return f"a commit has taken {span(taken)} so far"
    if store.last_error:
        return f"its last commit failed ({cause(store.last_error)}), and runs fail with StoreError until one succeeds"
    return None


def _wait(run: Supervisor, stacks: Stacks) -> Reason:
    if run.frame is None and run.waits_for == "thread":
        return _queueing(run, stacks)
    kind, text = _in_step(run, stacks)
    return Reason(kind, f"at step {step_of(run)} {text}")


def _in_step(run: Supervisor, stacks: Stacks) -> Reason:
    if run.waits_for == "store" and run.journal and run.journal.in_flight:
        trouble = store_trouble(run.journal.store, 0.0) or "its commit is next"
        return Reason("store", f"for the store: {trouble}")
    # A writer that filled the buffer sleeps until half of it is read.
    if run.waits_for == "reader" or (run.reporter and len(run.reporter.outlet.chunks) > LIMIT // 2):
        return _READER
    tasks = unfinished(run)
    if held := [task for task in tasks if task.node.actor and task in task.node.actor.tasks]:
        # A task that cannot start says more than one that is running.
        task = next((each for each in held if each.attempt is None), held[0])
        kind, text = _task(task, run.now(), stacks)
        others = f"; {count(len(tasks) - 1, 'other task')} of the step must finish too" if len(tasks) > 1 else ""
        return Reason(kind, f"for {task.name!r}: {text}{others}")
    if where := at_line(stacks.under(run)):
        return Reason("barrier", f"for a reducer, router or planner{where}")
    if run.is_reader and any(task.is_open for task in list(run.tasks)):
        return _READER
    return Reason("barrier", "for its reducers and routers")


def _queueing(run: Supervisor, stacks: Stacks) -> Reason:
    journal = run.journal
    claim = journal.claim if journal else None
    if journal is None or claim is None or claim.is_granted:
        return Reason("store", "for the store to read its checkpoint")
    queue = list(journal.store.owners.queues.get(claim.key, ()))
    if claim not in queue[1:]:
        return Reason("thread", "for its turn: a run in another process holds the thread")
    ahead, holder = f"for its turn, behind {count(queue.index(claim), 'run')}", queue[0].run
    return Reason("thread", f"{ahead}; the first waits {_wait(holder, stacks).text}" if holder else ahead)


def _task(task: Task, now: float, stacks: Stacks) -> Reason:
    actor: NodeActor = task.node.actor
    if attempt := task.attempt:
        return _running(task, attempt, now, stacks)
    if task.due > now:
        failed = f"attempt {task.attempts} failed, and the next is in {span(task.due - now)}"
        return Reason("retry", f"{failed} (the node's last error was {cause(actor.tally.last_error)})")
    kind, text = obstacle_reason(actor, task, now, stacks) or Reason("slots", "it is next in the mailbox")
    lines = actor.admission.lines
    if others := len(lines) - (task.owner in lines):
        text += f"; {count(others, 'other run')} {'waits' if others == 1 else 'wait'} on it"
    return Reason("mailbox", f"{text}, and its mailbox is full") if is_full(actor) else Reason(kind, text)


def _running(task: Task, attempt: Attempt, now: float, stacks: Stacks) -> Reason:
    started = attempt.started
    if started is None:
        return Reason("running", f"it starts when {'its event loop' if task.is_async else 'a thread'} is free")
    if attempt.known_extras and (children := list(attempt.known_extras.children)):
        child = children[0]
        kind, text = _wait(child, stacks)
        return Reason(kind, f"its subgraph {child.name!r} waits {text}")
    which = "it" if task.attempts <= 1 else f"attempt {task.attempts}"
    text = f"{which} has run for {span(now - started)}{at_line(stacks.of(attempt))}"
    timeout = attempt.actor.policy.timeout
    if timeout is None:
        return Reason("running", f"{text}, and has no timeout")
    if timeout.run_timeout:
        return Reason("running", f"{text}, and times out in {span(started + timeout.run_timeout - now)} at most")
    return Reason("running", f"{text}, and times out after {span(timeout.idle_timeout)} without a heartbeat")

"""The node actor: it admits, times and supervises a node's tasks, and never waits for one."""

import time
from math import inf
from random import Random
from typing import TYPE_CHECKING

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.bodies import Instance, body_of
from actorgraph.actors.cache import InMemoryCache
from actorgraph.actors.clock import Timer
from actorgraph.actors.mailbox import SenderDrained
from actorgraph.actors.tallies import NodeTally, describe
from actorgraph.actors.verdicts import Verdict, verdict_on
from actorgraph.actors.workers import pool
from actorgraph.commands import GraphInterrupt
from actorgraph.engine.admission import Admission, CircuitMoved, Order, Retry, Settle, Start, Ticket
from actorgraph.errors import NodeTimeoutError, RunCancelledError
from actorgraph.events import NodeRetry
from actorgraph.graph.parts import Node
from actorgraph.graph.policies import TimeoutPolicy
from actorgraph.logs import log

if TYPE_CHECKING:
    from actorgraph.actors.guardian import Setting

_luck = Random().random  # Not the global generator, whose sequence a program may have seeded.


class NodeActor(SenderDrained):
    """`tasks` is the ledger: whatever else a crash spoils is rebuilt from it."""

    def __init__(self, node: Node, setting: "Setting", tally: NodeTally) -> None:
        super().__init__()
        self.name, self.policy, self.setting, self.tally = node.name, node.policy, setting, tally
        self.body = body_of(node)
        timeout = node.policy.timeout or TimeoutPolicy()
        self._run_timeout, self._idle_timeout = timeout.run_timeout or inf, timeout.idle_timeout or inf
        self._shortest_timeout = min(self._run_timeout, self._idle_timeout)
        self.has_timeout = self._shortest_timeout < inf
        self.admission = Admission(node.name, node.policy, node.call.is_stateful)
        self.tasks: dict[Task, None] = {}
        self.abandoned: dict[Attempt, None] = {}
        self.instance: Instance | None = None
        self.is_retired = False
        self.handler: Node | None = None
        """The node's error handler, as a node of its own."""
        self.cache = InMemoryCache() if node.policy.cache_policy else None
        """Used unless the graph was compiled with a cache."""
        self._alarm: Timer | None = None
        self._alarm_at = inf

    def submit(self, task: Task) -> None:
        if task.is_settled or task in self.tasks:
            return
        self.tasks[task] = None
        if not task.is_wanted:  # Its cancellation got here first.
            self._settle(task, RunCancelledError("the task was cancelled."))
            return
        now = self.setting.now()
        self._obey(self.admission.submit(task, now), now)
        if task.attempt is None:
            task.queued_at = now

    def finished(self, attempt: Attempt) -> None:
        if (task := attempt.task) is None or (now := attempt.ended) is None:
            self._forget(attempt)
            return
        if attempt.started is None:
            attempt.started = now
        self.tally.durations.observe(now - attempt.started)
        if self.has_timeout and (late := self._overdue(attempt, attempt.started, now)):
            self._time_out(task, attempt, late, now)
        elif attempt.result is not None:
            task.result = attempt.result
            self.tally.succeeded += 1
            self._obey(self.admission.succeeded(task, now), now)
        elif isinstance(attempt.error, GraphInterrupt):
            self.tally.paused += 1
            self._withdraw(task, attempt.error, now)
        elif attempt.error is not None:
            self._fail(task, attempt, attempt.error, attempt.verdict, now)

    def cancel(self, task: Task) -> None:
        """Give the task up, wherever it is."""
        if task in self.tasks:
            self.tally.cancelled += 1
            self._withdraw(task, RunCancelledError("the task was cancelled."), self.setting.now())

    def discourage(self, task: Task) -> None:
        """A sibling failed. A plain call that has been let in may finish, since nothing could stop it."""
        task.is_wanted = False
        if task.attempt is None or (task.is_async and task.attempt.ended is None):
            self.cancel(task)

    def judge(self, error: BaseException) -> Verdict:
        """Runs on a worker, outside the actor's turn."""
        budget = self.admission.restarts
        return verdict_on(error, self.policy.retry_policy, budget.policy if budget else None)

    def watch(self, attempt: Attempt) -> None:
        """Time an attempt out if it is overdue; otherwise look again when it would be."""
        if (task := attempt.task) is None or attempt.started is None or attempt.ended is not None:
            return
        now = self.setting.now()
        if late := self._overdue(attempt, attempt.started, now):
            self.tally.durations.observe(late.elapsed)
            self._time_out(task, attempt, late, now)
        else:
            when = min(self._deadlines(attempt, attempt.started))
            attempt.extras.timer = self.setting.clock.call_at(when, lambda: self.tell(self.watch, attempt))

    def _deadlines(self, attempt: Attempt, started: float) -> tuple[float, float]:
        """When the attempt will have run, and have been idle, for too long."""
        active = max(started, attempt.known_extras.heartbeat) if attempt.known_extras else started
        return started + self._run_timeout, active + self._idle_timeout

    def _overdue(self, attempt: Attempt, started: float, now: float) -> NodeTimeoutError | None:
        if now < started + self._shortest_timeout:
            return None
        run, idle = self._deadlines(attempt, started)
        if now < run and now < idle:
            return None
        return NodeTimeoutError(self.name, now - started, "run" if run <= idle else "idle")

    def _time_out(self, task: Task, attempt: Attempt, error: NodeTimeoutError, now: float) -> None:
        self.tally.timeouts += 1
        self._end(task, attempt, now, is_crash=True)
        # The slot is kept until a worker has asked the policies, which may be user code.
        judged = task.attempt = Attempt(task, self, now, now, error=error, verdict=Verdict())

        def judge() -> None:
            judged.verdict = self.judge(error)
            self.tell(self._judged, judged)

        pool.submit(judge)

    def _judged(self, judged: Attempt) -> None:
        if (task := judged.task) and judged.error:
            verdict = judged.verdict._replace(is_crash=False)
            self._fail(task, judged, judged.error, verdict, self.setting.now())

    def _fail(self, task: Task, attempt: Attempt, error: BaseException, verdict: Verdict, now: float) -> None:
        self.tally.last_error, self.tally.last_error_at = describe(error), time.time()
        self._end(task, attempt, now, is_crash=verdict.is_crash)
        retry = verdict.retry if task.is_wanted else None
        self._obey(self.admission.failed(task, error, now, retry, _luck(), verdict.retry_after), now)

    def _withdraw(self, task: Task, error: BaseException, now: float) -> None:
        """End a task with a pause or a cancellation, which says nothing about the node's health."""
        self._settle(task, error)
        self._obey(self.admission.withdraw(task, now), now)

    def _end(self, task: Task, attempt: Attempt, now: float, *, is_crash: bool = False) -> None:
        """Part a task from its attempt, and stop the attempt if it is still going."""
        attempt.task = task.attempt = attempt.result = attempt.error = None
        is_going = attempt.ended is None
        if is_going and (suspended := attempt.suspended):
            suspended.abort()
        elif is_going and attempt.thread:
            self.abandoned[attempt] = None
            self.admission.abandoned = len(self.abandoned)
        if extras := attempt.known_extras:
            if extras.timer:
                extras.timer.cancel()
            for child in list(extras.children) if is_going else ():
                child.cancel()
            if extras.instance:
                self._release(extras.instance, attempt, now, is_crash)
            extras.pause = None

    def _release(self, instance: Instance, attempt: Attempt, now: float, is_crash: bool) -> None:
        """An attempt is done with its instance, which is replaced if the attempt may have left it half changed."""
        is_spoilt = is_crash or attempt in self.abandoned or not instance.is_ready
        if is_spoilt and instance is self.instance:
            self._drop_instance()
            has_failed_to_start = not instance.is_ready and attempt.ended is not None
            if (is_crash or has_failed_to_start) and (budget := self.admission.restarts):
                self.tally.restarts += 1
                budget.crashed(now, in_call=instance.is_ready)
                log("warning", "node instance crashed", graph=self.setting.name, node=self.name)
        if attempt.ended is not None or attempt.started is None:
            instance.leave(attempt)

    def _drop_instance(self) -> None:
        instance, self.instance = self.instance, None
        if self.admission.restarts:
            self.admission.restarts.has_instance = self.admission.is_starting = False
        if instance:
            instance.retire()

    def _forget(self, attempt: Attempt) -> None:
        """An attempt that had been given up has returned."""
        attempt.result = attempt.error = None
        if attempt.known_extras and attempt.known_extras.instance:
            attempt.known_extras.instance.leave(attempt)
        self.abandoned.pop(attempt, None)
        self.admission.abandoned = len(self.abandoned)

    def instance_ready(self, instance: Instance) -> None:
        if instance is self.instance and self.admission.restarts:
            self.admission.restarts.has_instance, self.admission.is_starting = True, False
            self._advance()

    def _advance(self) -> None:
        now = self.setting.now()
        self._obey(self.admission.advance(now), now)

    def _obey(self, orders: list[Order], now: float) -> None:
        for order in orders:
            if type(order) is Start:
                self._launch(order.ticket, now)
            elif type(order) is Settle:
                if order.error is not None:
                    self.tally.count_failure(order.ticket.attempts)
                self._settle(order.ticket, order.error)
            elif type(order) is Retry:
                self._announce_retry(order.ticket, order)
            elif type(order) is CircuitMoved:
                run = order.ticket.run
                run.tell(run.circuit_moved, order)
        if self.admission.waiting or self._alarm:
            self._set_alarm(self.admission.wake_at(now))

    def _announce_retry(self, task: Task, order: Retry) -> None:
        self.tally.retries += 1
        if task.run.watchers:  # From here, so that a stream has the mark before the next attempt's chunks.
            task.run.emit(NodeRetry(task.frame.step + 1, task.name, task.id, order.attempt, order.error, order.delay))
        task.run.tell(task.run.retrying, order)

    def _launch(self, task: Task, now: float) -> None:
        attempt = task.attempt = Attempt(task, self)
        if task.queued_at is not None:
            self.tally.waits.observe(now - task.queued_at)
            task.queued_at = None
        if self.admission.restarts:
            self.instance = self.instance or Instance(self, task.node.call)
            self.instance.join(attempt)
        run = task.run
        if task.is_inline:
            run.tell(run.begin_inline if task.is_async else Attempt.run, attempt)
        elif task.is_async:
            run.lanes().submit(attempt.begin)
        else:
            pool.submit(attempt.run)

    def _settle(self, task: Task, error: BaseException | None) -> None:
        task.error, task.is_settled = error, True
        if attempt := task.attempt:
            if attempt.known_extras or attempt.ended is None:
                self._end(task, attempt, self.setting.now())
            attempt.task = task.attempt = attempt.result = attempt.error = None
        task.run.tell(task.run.settled, task)
        del self.tasks[task]
        if self.is_retired and not self.tasks:
            self._drop_instance()

    def _set_alarm(self, when: float) -> None:
        if when != self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = when
            self._alarm = self.setting.clock.wake_at(when, self._ring) if when < inf else None

    def _ring(self) -> None:
        self.tell(self._wake, None)

    def _wake(self, _: None) -> None:
        self._alarm, self._alarm_at = None, inf
        self._advance()

    def restart(self, error: BaseException) -> None:
        """Calls in flight carry on, and the rest queue again with their attempts and waits as they were."""
        now, admission = self.setting.now(), self.admission
        self.tally.restarts += isinstance(error, Exception)
        admission.forget_tickets()
        self._set_alarm(inf)
        requeued: list[Ticket] = []
        for task in list(self.tasks):
            attempt = task.attempt
            if task.is_settled:
                self._settle(task, task.error)
            elif attempt and attempt.task and (attempt.started is not None or attempt.suspended):
                admission.running[task] = None
                if attempt.ended is not None or self.has_timeout:
                    self.tell(self.watch if attempt.ended is None else self.finished, attempt)
            else:
                if attempt:
                    task.attempts -= 1
                    self._end(task, attempt, now)
                requeued.append(task)
        admission.is_starting = bool(self.instance and not self.instance.is_ready and admission.running)
        self._obey(admission.readmit(requeued, now), now)

    # An operator's calls, made with `ask`.

    def set_paused(self, paused: bool) -> None:
        self.admission.paused = paused
        self._advance()

    def set_circuit(self, is_open: bool) -> None:
        if circuit := self.admission.circuit:
            (circuit.hold_open if is_open else circuit.reset)()
            self._advance()

    def renew(self) -> None:
        """Start afresh: a new instance, a full restart budget and a closed circuit."""
        self._drop_instance()
        for part in (self.admission.restarts, self.admission.circuit):
            if part:
                part.reset()
        self.tally.recent_failures.clear()
        self.tally.restarts += 1
        self._advance()

    def retire(self, _: None = None) -> None:
        """The node is removed, or its graph closed: finish what was accepted, then stop the instance."""
        self.is_retired, self.admission.paused = True, False
        if self.admission.circuit and self.admission.circuit.probe_at == inf:
            self.admission.circuit.reset()
        self._advance()
        if not self.tasks:
            self._drop_instance()

"""The half of the supervisor that sees one superstep's tasks through: dispatch, outcomes and recovery."""

from itertools import filterfalse

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.bodies import handler_of
from actorgraph.actors.cache import cache_key, cache_of
from actorgraph.actors.node import NodeActor
from actorgraph.actors.run import RunActor
from actorgraph.actors.runtime import answers_for
from actorgraph.actors.tallies import NodeTally, describe
from actorgraph.commands import GraphInterrupt
from actorgraph.engine.admission import CircuitMoved, Retry
from actorgraph.errors import NodeError, RunCancelledError, SerializationError
from actorgraph.events import CircuitClose, CircuitOpen, NodeEnd, NodeFallback
from actorgraph.logs import log
from actorgraph.state.results import NOTHING, Result


class StepRunner(RunActor):
    """Everything here runs in the run's turn, on its caller's thread or asyncio task."""

    __slots__ = ()

    def plan_tasks(self) -> list[Task]:
        frame, nodes, owner = self.frame, self.topology.nodes, self.owner
        tasks = self.tasks = []
        if self._router_scope:
            self._router_scope.task = None  # It would keep the last step's state alive.
        for target in frame.next:
            name, arg = (target, NOTHING) if isinstance(target, str) else (target.node, target.arg)
            tasks.append(Task(self, name, frame, nodes[name], len(tasks), arg, owner=owner))  # type: ignore[arg-type]
        if self.reporter and self.reporter.follows_tasks:
            for task in tasks:
                self.reporter.task_began(task)
        return tasks

    def dispatch(self, tasks: list[Task]) -> None:
        if self.halt:
            raise self.halt
        if self.memories:
            tasks = list(filterfalse(self._recall, tasks))
            self.memories = None
        limit = self.request.max_concurrency
        if len(tasks) == 1:
            self._submit(tasks[0], self.may_inline)
        elif limit and limit < len(tasks):
            self.unsent = tasks[::-1]
            self._top_up()
        else:
            for task in tasks:
                self._submit(task, False)

    def _top_up(self) -> None:
        while self.unsent and self.pending < (self.request.max_concurrency or 1):
            self._submit(self.unsent.pop(), False)

    def _recall(self, task: Task) -> bool:
        """Give a task its memory, and say whether that has finished it."""
        memory = task.memory = self.memories.get(task.index) if self.memories else None
        if memory and memory.result:
            task.result, task.is_open = memory.result, False
            if self.reporter and "updates" in self.reporter.modes:
                self.reporter.task_ended(task, is_cached=True)
        elif memory:
            task.attempts = memory.attempts
        return not task.is_open

    def _submit(self, task: Task, may_inline: bool) -> None:
        node = task.node
        actor = node.actor or self.guardian.actor_of(node)
        self.pending += 1
        if actor.policy.cache_policy and self._from_cache(task):
            return
        if actor.body.plain is None or (self.is_async and actor.body.awaiting):
            task.is_async, task.is_inline = True, may_inline and self.is_async
        elif may_inline and not (self.is_async or actor.has_timeout or self.request.deadline):
            task.is_inline = True
        else:
            task.needs_thread = True
        if self.request.caller:
            task.callers = self._callers_at(actor)
        actor.tell(actor.submit, task)

    def _callers_at(self, actor: NodeActor) -> tuple[Task, ...]:
        return tuple(each for each in self.callers() if each.node.actor is actor)

    def _from_cache(self, task: Task) -> bool:
        task.cache_key = cache_key(task)
        if (result := cache_of(task).get(task.cache_key, self.now())) is None:
            return False
        task.node.actor.tally.cached += 1
        task.result, task.cache_key, task.is_settled = result, NOTHING, True
        self.tell(self.settled, task)
        return True

    # Letters from node actors.

    def begin_inline(self, attempt: Attempt) -> None:
        self.suspended = attempt.begin()

    def settled(self, task: Task) -> None:
        if not (task.is_open and task.is_settled):
            return  # A node actor that restarts may say it twice.
        self.pending -= 1
        if task.error is not None and self._recovers(task, task.error):
            return
        task.is_open = False
        if task.cache_key or task.handling or self.journal:
            self._keep(task)
        if task.error is not None:
            self._stopped(task)
        elif self.watchers:
            self.emit(NodeEnd(task.frame.step + 1, task.name, task.id, task.result))
        if self.reporter and not isinstance(task.error, RunCancelledError):
            self.reporter.task_ended(task, is_cached=task.cache_key is NOTHING)
        if self.unsent:
            self._top_up()

    def _recovers(self, task: Task, error: BaseException) -> bool:
        """Turn to the handler, or else the fallback. Returns whether the task is running again."""
        policy = task.node.policy
        if not task.is_wanted or not isinstance(error, Exception):
            return False
        if not (policy.error_handler or policy.fallback):
            return False
        actor, task.cache_key = task.node.actor, None
        log("warning", "task failed", error=describe(error), **self.log_fields(task))
        if policy.error_handler:
            if actor.handler is None:
                actor.handler = handler_of(task.node)
                actor.handler.actor = NodeActor(actor.handler, actor.setting, NodeTally())
            task.handling, task.node = NodeError(task.name, error, task.attempts), actor.handler
            task.error, task.is_settled, task.attempts, task.epoch, task.due = None, False, 0, 0, 0.0
            was_inline, task.is_async, task.is_inline = task.is_inline, False, False
            self._submit(task, was_inline)
            return True
        actor.tally.fallbacks += 1
        self.emit(NodeFallback(task.frame.step + 1, task.name, policy.fallback, error))
        task.result, task.error = Result(goto=(policy.fallback,), follow_edges=False), None
        return False

    def _keep(self, task: Task) -> None:
        error = task.error
        if error is None and task.handling:
            task.result.follow_edges = False
        elif error is None and task.cache_key not in (None, NOTHING) and not answers_for(task):
            # A result that rests on a person's answer is that thread's alone.
            cache_of(task).put(task.cache_key, task.result, self.now(), task.node.policy.cache_policy.ttl)
        if self.journal is None or isinstance(error, RunCancelledError):
            return
        memory = task.remembered()
        if isinstance(error, GraphInterrupt):
            memory.interrupts, memory.error = error.interrupts, ""
        elif error:
            memory.interrupts, memory.attempts, memory.error = (), 0, describe(error)
        else:
            memory.result, memory.attempts, memory.error = task.result, 0, ""
        try:
            self.journal.remember(task.index, memory)
        except SerializationError as failure:
            task.error, memory.result, memory.interrupts = failure, None, ()

    def _stopped(self, task: Task) -> None:
        self.stopped += 1
        if isinstance(task.error, GraphInterrupt) or self.failed:
            return
        self.failed, self.unsent = task, None
        for sibling in self.tasks:
            if sibling.is_open and (actor := sibling.node.actor):
                actor.tell(actor.discourage, sibling)

    def retrying(self, order: Retry) -> None:
        task, attempts = order.ticket, order.attempt
        fields = self.log_fields(task) | {"attempt": attempts}
        log("warning", "task will be retried", error=describe(order.error), delay=order.delay, **fields)
        if self.journal and task.is_open:
            task.remembered().attempts = attempts
            self.journal.remember(task.index, task.remembered())

    def circuit_moved(self, order: CircuitMoved) -> None:
        task = order.ticket
        log("warning", "circuit opened" if order.is_open else "circuit closed", **self.log_fields(task))
        self.emit((CircuitOpen if order.is_open else CircuitClose)(task.frame.step + 1, task.name))

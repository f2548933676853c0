"""A task, and one attempt at it: the only place where a node's code is called."""

import contextvars
from collections.abc import Awaitable
from dataclasses import dataclass
from inspect import isawaitable
from threading import get_ident
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from actorgraph.actors.clock import Timer
from actorgraph.actors.lanes import Starter, Suspended
from actorgraph.actors.workers import is_ctrl_c
from actorgraph.commands import GraphInterrupt, ParentCommand
from actorgraph.engine.admission import Ticket
from actorgraph.errors import NodeCrashedError, RunCancelledError
from actorgraph.state.lending import lend_payload
from actorgraph.state.results import NOTHING, Result, read_result
from actorgraph.store.tasks import Memory

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

_LATER: Any = None


class Task(Ticket, eq=False):
    """One call of a node in one superstep. Its run sets what is asked; its node actor sets the outcome."""

    run: "Supervisor"
    name: str
    frame: Any = None
    node: Any = None
    index: int = 0
    arg: Any = NOTHING
    """A `Send`'s payload."""
    is_async: bool = False
    is_inline: bool = False
    """Whether its run's own thread or asyncio task makes the call."""
    memory: Memory | None = None
    attempt: "Attempt | None" = None
    queued_at: float | None = None
    is_settled: bool = False
    is_open: bool = True
    """Until its run has dealt with the outcome."""
    is_wanted: bool = True
    """False once a sibling has failed, so that it is not tried again."""
    result: Result = _LATER
    error: BaseException | None = None
    handling: Any = None
    """The `NodeError` that the node's error handler is now being called with."""
    cache_key: Any = None
    known_id: str | None = None

    @property
    def id(self) -> str:
        self.known_id = self.known_id or self.run.task_id(self)
        return self.known_id

    @property
    def outermost(self) -> "Task":
        """The task of the outermost graph that this one runs inside, or else itself."""
        return self.run.parent_task.outermost if self.run.parent_task else self

    def remembered(self) -> Memory:
        self.memory = self.memory or Memory()
        return self.memory

    def input(self) -> Any:
        """A private copy of what the node is called with."""
        if self.arg is NOTHING:
            return self.run.topology.schema.readers[self.node.input_schema](self.frame.view, self.run.layouts)
        return lend_payload(self.arg)


class Extras(Struct):
    """The parts of an attempt that most never need."""

    questions: dict[str | None, int] = {}
    """How many have been asked, by key."""
    subgraphs: int = 0
    pause: GraphInterrupt | None = None
    children: "dict[Supervisor, None]" = {}
    """Runs that the node started, and that are cancelled with it."""
    asides: dict[Any, None] = {}
    """The coroutines, and the ids of the threads, that are making its tool calls."""
    heartbeat: float = 0.0
    timer: Timer | None = None
    instance: Any = None
    """A stateful node's `Instance`."""
    watched: dict[Any, Any] = {}
    """What each watcher keeps about this attempt."""


@dataclass(slots=True, eq=False, repr=False)
class Attempt:
    """`task` becomes None when the attempt ends or is given up, so that what it leaves behind holds nothing."""

    task: Task | None
    actor: Any = None
    started: float | None = None
    ended: float | None = None
    thread: int | None = None
    """The thread that a plain call is running on."""
    handed: Any = NOTHING
    result: Result | None = None
    error: BaseException | None = None
    verdict: Any = None
    """What the node's policies make of `error`. They are user code, so they are asked on the worker."""
    suspended: "Suspended | None" = None
    known_extras: Extras | None = None

    @property
    def extras(self) -> Extras:
        self.known_extras = self.known_extras or Extras()
        return self.known_extras

    def run(self) -> None:
        """Make a plain call on this thread."""
        if task := self.task:
            task.run.context.copy().run(self._call, task)

    def begin(self) -> "Suspended | None":
        """Make an async call on this asyncio task. If it suspends, the task must await what is returned."""
        if (task := self.task) is None:
            return None
        context = task.run.context.copy()
        call = self._await(task)
        try:
            waiter = context.run(call.send, None)
        except StopIteration:
            return None
        self.suspended = Suspended(call, context, waiter)
        if self.actor.has_timeout:
            self.actor.tell(self.actor.watch, self)
        if self.task is None:
            self.suspended.abort()
        return self.suspended

    def _call(self, task: Task) -> None:
        actor = self.actor
        self.thread = get_ident()
        try:
            handed = self._enter(task)
            if self.task is None:
                raise RunCancelledError("the task was given up as it began.")
            if actor.has_timeout:
                actor.tell(actor.watch, self)
            returned = actor.body.plain(handed)
            if type(returned) is not dict and returned is not None and isawaitable(returned):
                self.thread, task.is_async, task.is_inline = None, True, False
                task.run.lanes().submit(self._resumer(task, contextvars.copy_context(), returned))
                return
            self._read(task, returned)
        except BaseException as error:
            if is_ctrl_c(error):
                self._cut_short(task)
                raise
            self._note(task, error)
        self._leave(task)

    def _resumer(self, task: Task, context: contextvars.Context, returned: Awaitable[Any]) -> "Starter":
        """For a plain function that returned an awaitable, as a lambda around a coroutine function does."""

        def begin() -> Suspended:
            self.suspended = Suspended(self._await(task, returned), context, None)
            return self.suspended

        return begin

    async def _await(self, task: Task, call: Awaitable[Any] | None = None) -> None:
        try:
            self._read(task, await (call or self.actor.body.awaiting(self._enter(task))))
        except BaseException as error:
            # Inline, the asyncio task is the caller's, and cancelling it cancels the run.
            is_cancelled = task.is_inline and self.suspended is not None and self.suspended.is_cancelled()
            if is_cancelled or isinstance(error, GeneratorExit):
                self._cut_short(task)
                return
            if is_ctrl_c(error):
                self._cut_short(task)
                raise
            self._note(task, error)
        self._leave(task)

    def _enter(self, task: Task) -> Any:
        run = task.run
        CURRENT.set(self)
        self.started = run.now()
        if run.watchers:
            for watcher in run.watchers:
                watcher.attempt_started(task, self)
        if task.arg is not NOTHING:
            return lend_payload(task.arg)
        self.handed = run.topology.schema.readers[task.node.input_schema](task.frame.view, run.layouts)
        return self.handed

    def _read(self, task: Task, returned: Any) -> None:
        if self.known_extras and self.known_extras.pause:
            raise self.known_extras.pause  # The node swallowed it with a bare `except`.
        self.result = read_result(task.run.topology.schema, task.name, returned, self.handed, task.frame.view)

    def _note(self, task: Task, error: BaseException) -> None:
        error = (self.known_extras and self.known_extras.pause) or error
        if isinstance(error, ParentCommand):
            try:
                self._read(task, error.commands)
                return
            except Exception as failure:
                error = failure
        # A StopIteration would be mistaken for the end of whichever generator it passed through.
        if isinstance(error, StopIteration) or not isinstance(error, Exception | GraphInterrupt):
            cause, error = error, NodeCrashedError(f"node {task.name!r} raised {error!r}, which is no ordinary error.")
            error.__cause__ = cause
        self.error = error
        try:
            self.verdict = self.actor.judge(error) if isinstance(error, Exception) else None
        except KeyboardInterrupt:
            self._cut_short(task)
            raise

    def _cut_short(self, task: Task) -> None:
        """The caller itself was stopped, which is no outcome of the node's."""
        self.thread, self.error = None, RunCancelledError("the caller was cancelled.")
        self.actor.tell(self.actor.cancel, task)
        self._leave(task)

    def _leave(self, task: Task) -> None:
        run = task.run
        self.ended, self.thread, self.handed = run.now(), None, NOTHING
        self.suspended = None  # Its context refers back, and the cycle would wait for a full collection.
        if run.watchers:
            for watcher in run.watchers:
                watcher.attempt_ended(task, self)
        self.actor.tell(self.actor.finished, self)


CURRENT: contextvars.ContextVar[Attempt | None] = contextvars.ContextVar("actorgraph_attempt", default=None)

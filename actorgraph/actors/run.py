"""What a run is, whatever it is doing: its private state, its mailbox and its identity."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.drivers import Driver
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.journal import Journal
from actorgraph.actors.lanes import Lanes, Suspended
from actorgraph.actors.mailbox import Actor, Letter
from actorgraph.actors.planning import Planning
from actorgraph.actors.reporter import Reporter
from actorgraph.actors.request import Options, Request
from actorgraph.actors.watchers import Watcher
from actorgraph.actors.workers import kept_loop, off_loop
from actorgraph.commands import Command, Interrupt
from actorgraph.engine.barrier import Finished, Frame, Target
from actorgraph.errors import GraphClosedError, RunCancelledError
from actorgraph.events import Event
from actorgraph.graph.topology import Topology
from actorgraph.state.channels import Values
from actorgraph.state.layouts import Layouts
from actorgraph.state.results import Result
from actorgraph.store.records import Status, namespace_part, task_id
from actorgraph.store.tasks import Memory

Signals = Generator[Any, Any, None]
"""A piece of a run's life. It yields to its shell: `WAIT`, `FLUSH` or something to await."""
WAIT, FLUSH = object(), object()

_T = TypeVar("_T")
_LATER: Any = None


@dataclass(slots=True, eq=False, repr=False)
class RunActor(Actor):
    """Its caller drains its mailbox, so one run's reducers and routers never use another's time."""

    guardian: Guardian
    options: Options
    request: Request
    topology: Topology
    letters: deque[Letter]
    context: Context
    """Each attempt runs in a copy of it."""
    now: Callable[[], float]
    store: Any
    layouts: Layouts

    status: Status = "running"
    error: BaseException | None = None
    began: float = 0.0
    steps: int = 0
    frame: Frame = _LATER
    values: Values = _LATER
    """The state that the run ended with."""
    interrupts: tuple[Interrupt, ...] = ()
    waits_for: Literal["thread", "tasks", "store", "reader", "router"] = "tasks"
    halt: BaseException | None = None
    """Why the run is to end early."""
    is_draining: bool = False
    is_gated: bool = False

    tasks: Sequence[Task] = ()
    pending: int = 0
    """Tasks that have been sent to their nodes and have no outcome yet."""
    stopped: int = 0
    """Tasks that have ended without a result."""
    failed: Task | None = None
    unsent: list[Task] | None = None
    """Tasks that `max_concurrency` holds back, last first."""
    memories: dict[int, Memory] | None = None
    """What the store remembers of the step that the run continues in."""

    owner: int = 0
    """Identifies the outermost run."""
    parent_task: Task | None = None
    """The task that this run is a subgraph of."""
    written: dict[str, list[Any]] | None = None
    """For the parent: the keys written, each with its writes if it has a reducer."""
    handed_up: Sequence[Command[Any]] = ()

    needs_care: bool = False
    """Whether a barrier has more to do than merge and route, for any of the parts below."""
    journal: Journal | None = None
    reporter: Reporter | None = None
    is_reader: bool = False
    """Whether this run's caller reads the stream; a subgraph only writes to its parent's."""
    watchers: tuple[Watcher, ...] = ()
    routed: Callable[[str, list[Target]], None] | None = None
    history: list[Sequence[Finished]] | None = None
    sent: deque[tuple[Result, Future[None]]] | None = None
    applied: tuple[Future[None], ...] = ()
    is_sealed: bool = False
    """Whether it is too late for `Run.send`."""

    is_async: bool = False
    may_inline: bool = True
    caller_loop: asyncio.AbstractEventLoop = _LATER
    depth: int = 0
    """Which kept loop a blocking run may use."""
    wake: Callable[[], object] | None = None
    """Set by the shell while it waits."""
    suspended: Suspended | None = None
    """An inline attempt that the shell is to await."""
    driver: Driver | None = None
    """Who drives a run that has a thread."""

    _id: str = ""
    _planning: Planning | None = None
    _lanes: Lanes | None = None
    _router_scope: Attempt | None = None

    @property
    def id(self) -> str:
        self._id = self._id or os.urandom(6).hex()
        return self._id

    @property
    def name(self) -> str:
        return self.guardian.setting.name

    def tell(self, handler: Callable[[_T], object], message: _T) -> None:
        self.letters.append((handler, message))
        if self.wake:
            self.rouse()

    def rouse(self) -> None:
        if wake := self.wake:
            wake()

    def receive(self, *, is_ending: bool = False) -> Signals:
        """Do one thing: hand chunks to the reader, open a letter, or wait for either."""
        if self.halt and not is_ending:
            raise self.halt
        if self.journal and not self.letters:
            self.journal.flush()
        if self.waits_for == "tasks" and self.has_chunks and self.pending and not self._has_inline_letter():
            yield FLUSH
        elif self.letters:
            handler, message = self.letters.popleft()
            if not is_ending or getattr(handler, "__self__", None) is self.journal:
                handler(message)
        else:
            yield WAIT

    def _has_inline_letter(self) -> bool:
        """An inline attempt holds a slot of its node, so it must not wait for the reader."""
        # Only a lone task runs inline, so a wide step is not searched once for each chunk.
        return self.pending == 1 and any(task.is_inline and task.is_open for task in self.tasks)

    @property
    def has_chunks(self) -> bool:
        return self.is_reader and self.reporter is not None and bool(self.reporter.outlet.chunks)

    @property
    def has_work(self) -> bool:
        """Checked by the shell after it sets `wake`, so that nothing is slept through."""
        return bool(self.letters) or (not self.may_inline and self.waits_for == "tasks" and self.has_chunks)

    def blocking(self, job: Callable[[], _T]) -> Generator[Any, Any, _T]:
        return (yield off_loop(job)) if self.is_async else job()

    # The rest is safe on any thread.

    def cancel(self, error: BaseException | None = None) -> None:
        self.halt = self.halt or error or RunCancelledError("the run was cancelled.")
        if self.parent_task and self.journal:  # Its task may be run again before this run notices.
            self.journal.abandon()
        self.give_up_tasks()
        self.tell(bool, None)

    def give_up_tasks(self) -> None:
        """Safe on any thread. Waiting tasks go first, so that none starts in a slot that another frees."""
        for task in self.tasks:
            task.is_wanted = False
        for task in sorted(self.tasks, key=lambda task: task.attempt is not None):
            if not task.is_settled and (actor := task.node.actor):
                actor.tell(actor.cancel, task)

    def drain(self) -> None:
        """Stop at the next barrier."""
        self.is_draining = self.needs_care = True
        if self.frame is None:
            self.cancel(self.closed_error())

    def closed_error(self) -> GraphClosedError:
        remedy = "recover() continues its thread." if self.journal else "Give close() a longer timeout."
        if self.journal and not self.journal.is_touched:
            remedy = "It had changed nothing, so make the call again."
        return GraphClosedError(f"graph {self.name!r} was closed before the run finished.\n{remedy}")

    def callers(self) -> Iterator[Task]:
        """The tasks that wait for this run, innermost first."""
        run: RunActor = self
        while run.request.caller and (task := run.request.caller.task):
            yield task
            run = task.run

    def task_id(self, task: Task) -> str:
        if self.journal:
            return task_id(self.journal.address.line, self.journal.seq, task.frame.step, task.index)
        return task_id((self.request.call_id or self.id).encode(), 0, task.frame.step, task.index)

    def namespace_of(self, task: Task) -> str:
        own = f"{namespace_part(task.name)}:{task.id}"
        return f"{self.request.ns}|{own}" if self.request.ns else own

    def lanes(self) -> Lanes:
        self._lanes = self._lanes or Lanes(self.loop())
        return self._lanes

    def loop(self) -> asyncio.AbstractEventLoop:
        """Where the run's async code runs."""
        return self.caller_loop if self.is_async else kept_loop(self.depth)

    def planning(self) -> Planning:
        self._planning, self.needs_care = self._planning or Planning(self), True  # type: ignore[arg-type]
        return self._planning

    def unwatch(self, watcher: Watcher) -> None:
        """Tell a watcher no more of this run."""
        self.watchers = tuple(each for each in self.watchers if each is not watcher)

    def emit(self, event: Event) -> None:
        for watcher in self.watchers:
            watcher.event(self, event)  # type: ignore[arg-type]

    def log_fields(self, task: Task | None = None) -> dict[str, Any]:
        fields = {"graph": self.name, "thread": self.request.thread_id, "run": self.id}
        if task is None:
            return fields
        return fields | {"step": task.frame.step + 1, "node": task.name, "attempt": task.attempts}

"""The supervisor: one run's actor, which passes its barriers. Its caller drains its mailbox, through a shell."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import cached_property
from inspect import isawaitable
from time import perf_counter
from typing import Any, Literal, TypeVar

from msgspec.structs import asdict, replace

from actorgraph.actors.attempt import CURRENT, Attempt, Task
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.journal import Journal
from actorgraph.actors.lanes import Lanes, awaited_in
from actorgraph.actors.metrics import BATCH
from actorgraph.actors.opening import ThreadOpening, open_without_thread
from actorgraph.actors.outlet import Outlet
from actorgraph.actors.planning import Planning
from actorgraph.actors.reporter import Reporter
from actorgraph.actors.request import EVERY_NODE, Options, Request
from actorgraph.actors.runtime import extras_for
from actorgraph.actors.superstep import Signals, StepRunner
from actorgraph.actors.tallies import describe
from actorgraph.actors.watchers import LOG_CONTEXT
from actorgraph.actors.workers import kept_loop, off_loop
from actorgraph.commands import START, Command, GraphInterrupt, Interrupt, Overwrite
from actorgraph.engine.barrier import Done, Finished, Frame, Target, blamed, merge, name_of_target, route
from actorgraph.errors import (
    GraphClosedError,
    GraphRecursionError,
    InvalidUpdateError,
    RunCancelledError,
    RunTimeoutError,
)
from actorgraph.events import End, Error, GraphEdited, Interrupted, RouteDispatched, StateUpdate
from actorgraph.graph.calls import Call
from actorgraph.graph.topology import Topology
from actorgraph.logs import log, uses_structlog
from actorgraph.state.channels import Values
from actorgraph.state.results import Result
from actorgraph.store.records import Address, Status, namespace_part, task_id

WAIT, FLUSH = object(), object()
"""For the shell: wait for a letter; hand the buffered chunks to the reader."""

_T = TypeVar("_T")
_BREATH_SECONDS = 0.005
_next_breath = 0.0


class Supervisor(StepRunner):
    # Class-level defaults, so that a short run does not pay to set what it never uses.
    status: Status = "running"
    error: BaseException | None = None
    steps = pending = stopped = 0
    frame: Frame = None  # type: ignore[assignment]
    tasks: list[Task] = []  # noqa: RUF012
    journal = reporter = memories = unsent = failed = suspended = None
    parent_task: Task | None = None
    """The task that this run is a subgraph of."""
    waits_for: Literal["thread", "tasks", "store", "reader", "router"] = "tasks"
    wake: Callable[[], object] | None = None
    """Set by the shell while it waits."""
    driver: tuple[Any, int, Callable[[], object]] | None = None
    """The asyncio task and the thread that drive the run, and whether they still do."""
    stop: BaseException | None = None
    """Why the run is to end early."""
    is_draining = is_gated = is_sealed = False
    needs_care = False
    """Whether a barrier has more to do than merge and route."""
    interrupts: tuple[Interrupt, ...] = ()
    handed_up: Sequence[Command[Any]] = ()
    written: dict[str, list[Any]] | None = None
    """For the parent: the keys written, each with its writes if it has a reducer."""
    values: Values
    """The state that the run ended with."""
    history: list[Sequence[Finished]] | None = None
    routed: Callable[[str, list[Target]], None] | None = None
    sent: deque[tuple[Result, Future[None]]] | None = None
    depth = 0
    _planning: Planning | None = None
    _lanes: Lanes | None = None
    _router_scope: Attempt | None = None

    def __init__(self, guardian: Guardian, options: Options, request: Request, outlet: Outlet | None = None) -> None:
        self.letters = deque()
        self.guardian, self.options, self.request = guardian, options, request
        self.topology, self.name, self.now = guardian.topology, guardian.setting.name, guardian.setting.now
        self.context, self.store, self.owner, self.may_inline = copy_context(), options.store, id(self), True
        self.watchers = (*guardian.watchers, LOG_CONTEXT) if uses_structlog() else guardian.watchers
        if request.caller and (task := request.caller.task):
            self.owner, self.depth = task.run.owner, task.run.depth
            if request.call_id:
                self.parent_task, self.store = task, task.run.store if self.store is None else self.store
                above = task.run.reporter
                outlet = outlet or (above.outlet if above and above.outlet.subgraphs else None)
        if outlet:
            self.reporter = Reporter(self, outlet)
            self.is_reader = outlet.wake is bool
            if self.is_reader:
                outlet.wake, self.may_inline = self.rouse, not outlet.is_live
            if self.reporter.is_watcher:
                self.watchers += (self.reporter,)
        if request.store:
            self.journal = Journal(self, request.store, Address(request.thread_id or "", request.ns))

    is_reader = False
    """Whether this run's caller reads the outlet; a subgraph only writes to its parent's."""

    @cached_property
    def id(self) -> str:  # type: ignore[override]
        return os.urandom(6).hex()

    def tell(self, handler: Callable[[_T], object], message: _T) -> None:
        self.letters.append((handler, message))
        if self.wake:
            self.rouse()

    def rouse(self) -> None:
        if wake := self.wake:
            wake()

    # Calls that are safe on any thread.

    def cancel(self, error: BaseException | None = None) -> None:
        self.stop = self.stop or error or RunCancelledError("the run was cancelled.")
        self.give_up_tasks()
        self.tell(bool, None)

    def drain(self) -> None:
        """Stop at the next barrier."""
        self.is_draining = self.needs_care = True
        if self.frame is None:
            self.cancel(self.closed_error())

    def closed_error(self) -> GraphClosedError:
        remedy = "recover() continues its thread." if self.journal else "Give close() a longer timeout."
        return GraphClosedError(f"graph {self.name!r} was closed before the run finished.\n{remedy}")

    def callers(self) -> Iterator[Task]:  # type: ignore[override]
        """The tasks that wait for this run, innermost first."""
        run = self
        while run.request.caller and (task := run.request.caller.task):
            yield task
            run = task.run

    def is_driven_by(self, task: Any, thread: int) -> bool:
        if self.driver is None or not self.driver[2]():
            return False
        return self.driver[0] is task if task else self.driver[1] == thread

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

    caller_loop: asyncio.AbstractEventLoop

    def planning(self) -> Planning:
        self._planning, self.needs_care = self._planning or Planning(self), True
        return self._planning

    # The run's life, as a generator that a shell drives.

    def life(self) -> Signals:
        """Never raises for what the run did: it sets `error`."""
        self.began, guardian, timer = self.now(), self.guardian, None
        try:
            guardian.runs[self] = None
            if guardian.is_closed and not self.request.caller:
                raise GraphClosedError(f"graph {self.name!r} is closed.\nCompile it again to run more.")
            if self.request.deadline:
                timer = guardian.setting.clock.call_at(self.began + self.request.deadline, self._time_out)
            self._enrol()
            journal = self.journal
            done = (yield from ThreadOpening(self, journal).open()) if journal else open_without_thread(self)
            if not done and self.reporter:
                self.reporter.values(self.frame.values)
            yield from self._supersteps(done)
            self._conclude()
            if journal:
                yield from self._await_commits(0)
        except BaseException as error:
            self._abort(error)
            # A reader that closes its stream may be the garbage collector, on a thread that must not wait.
            while self.journal and self.journal.in_flight and not isinstance(error, GeneratorExit):
                yield from self.receive(is_ending=True)
        finally:
            if timer:
                timer.cancel()
            self._leave()

    def _enrol(self) -> None:
        request = self.request
        if request.caller:
            request.caller.extras.children[self] = None
            if request.caller.task is None:
                raise RunCancelledError("the node that made this call was cancelled or timed out.")
        if request.planner:
            self.planning()
        if request.hands_back:
            self.written = {}
        if request.is_detailed:
            self.history = []
        if self.watchers:
            self.routed = self._routed
            for watcher in self.watchers:
                watcher.run_started(self)
        has_gates = request.interrupt_before or request.interrupt_after or request.one_step
        keeps_record = self.journal or request.is_detailed or request.hands_back or self.sent is not None
        is_followed = self.watchers or (self.reporter and (self.reporter.follows_steps or not self.is_reader))
        if has_gates or keeps_record or is_followed:
            self.needs_care = True

    def _supersteps(self, done: Sequence[Finished]) -> Signals:
        global _next_breath
        guardian, letters, limit = self.guardian, self.letters, self.request.recursion_limit
        reporter, metrics = self.reporter, guardian.metrics
        chunks = reporter.outlet.chunks if reporter and self.is_reader else None
        while True:
            began = perf_counter()
            if done:
                frame, ran_on = self.frame, self.topology
                try:
                    topology = self._planning.topology() if self._planning else guardian.topology
                    values = merge(topology.schema, frame, done)
                    if self.needs_care:
                        topology, done, values = yield from self._before_routing(topology, done, values)
                    after = yield from route(topology, ran_on, frame, done, values, self)
                except BaseException:
                    self._blame(done)
                    raise
                self.frame, self.topology = after, topology
                if self.steps:
                    metrics.barriers.append(perf_counter() - began)
                    if not self.steps & 255 and len(metrics.barriers) > BATCH:
                        metrics.nudge()
                if self.needs_care:
                    yield from self._after_routing(ran_on, frame, done)
                elif not after.next and done[0].name != START:
                    self._note_handed_up(done)
            if not self.frame.next or self.is_gated or self.request.revision:
                return
            if self.needs_care and (yield from self._before_step()):
                return
            if self.steps >= limit:
                raise self._too_many_steps()
            if self.is_async and began > _next_breath:  # Nodes that never suspend must not starve the loop.
                _next_breath = began + _BREATH_SECONDS
                yield asyncio.sleep(0)
            done = tasks = self.plan_tasks()
            if reporter and reporter.follows_tasks:
                for task in tasks:
                    reporter.task_began(task)
            if chunks:
                yield FLUSH
            if self.stop:
                raise self.stop
            self.dispatch(tasks)
            while self.pending:
                if letters and not (chunks and len(tasks) > 1) and not self.stop:
                    handler, message = letters.popleft()
                    handler(message)
                    if suspended := self.suspended:
                        self.suspended = None
                        yield suspended
                else:
                    yield from self.receive()
            if self.stopped:
                if self.stop or self.failed:
                    raise self.stop or self._failure(self.failed)  # type: ignore[arg-type]
                return
            self.steps += 1

    def receive(self, *, is_ending: bool = False) -> Signals:
        """Do one thing: hand chunks to the reader, open a letter, or wait for either."""
        if self.stop and not is_ending:
            raise self.stop
        if self.journal and not self.letters:
            self.journal.flush()
        if self.waits_for == "tasks" and self.has_chunks and self.pending and not self._has_inline_letter():
            yield FLUSH
        elif self.letters:
            handler, message = self.letters.popleft()
            if not is_ending or getattr(handler, "__self__", None) is self.journal:
                handler(message)
            if suspended := self.suspended:
                self.suspended = None
                yield suspended
        else:
            yield WAIT

    def _has_inline_letter(self) -> bool:
        """An inline attempt holds a slot of its node, so it must not wait for the reader."""
        return self.may_inline and any(task.is_inline and task.is_open for task in self.tasks)

    @property
    def has_chunks(self) -> bool:
        return self.is_reader and self.reporter is not None and bool(self.reporter.outlet.chunks)

    @property
    def has_work(self) -> bool:
        """Checked by the shell after it sets `wake`, so that nothing is slept through."""
        return bool(self.letters) or (not self.may_inline and self.waits_for == "tasks" and self.has_chunks)

    def blocking(self, job: Callable[[], _T]) -> Generator[Any, Any, _T]:
        return (yield off_loop(job)) if self.is_async else job()  # type: ignore[no-any-return]

    def consult(self, task: Any, router: Call, state: Any) -> Any:
        scope = self._router_scope
        if scope is None:
            scope = self._router_scope = Attempt(None)
            self.context.run(CURRENT.set, scope)
        scope.task = task if type(task) is Task else Task(self.owner, run=self, name=task.name, frame=self.frame)
        if router.wants:
            answer = self.context.run(lambda: router.fn(state, **extras_for(router.wants)))
        else:
            answer = self.context.run(router.fn, state)
        return answer if type(answer) is str or not isawaitable(answer) else awaited_in(self.context.copy(), answer)

    def _routed(self, source: str, targets: list[Target]) -> None:
        self.emit(RouteDispatched(self.frame.step + 1, source, tuple(map(name_of_target, targets))))

    def _before_routing(
        self, topology: Topology, done: Sequence[Finished], values: Values
    ) -> Generator[Any, Any, tuple[Topology, Sequence[Finished], Values]]:
        self.waits_for = "router"
        if self.sent:
            values = self._apply_sent(values)
        if self._planning and self.request.planner:
            yield from self._planning.plan(values)
            topology = self._planning.topology()
            if self._planning.starts:
                done = [*done, Done(START, Result(goto=self._planning.starts, follow_edges=False))]
        return topology, done, values

    def _apply_sent(self, values: Values) -> Values:
        schema = self.topology.schema
        while self.sent:
            result, applied = self.sent.popleft()
            try:
                updated = schema.reduce(values, [(START, each) for each in result.writes], 0, expire=False)
                schema.view(updated)
            except Exception as error:
                applied.set_exception(error)
            else:
                values = updated
                self._applied = (*self._applied, applied)
        return values

    _applied: tuple[Future[None], ...] = ()

    def _after_routing(self, ran_on: Topology, before: Frame, done: Sequence[Finished]) -> Signals:
        request, frame = self.request, self.frame
        self.is_gated = not request.revision and self._meets_gate(done)
        if self.sent is not None and (self.is_gated or not frame.next):
            self.is_sealed = True
            values = self._apply_sent(frame.values)
            frame = self.frame = replace(frame, values=values)
        self._note_handed_up(done)
        if self.written is not None:
            self._note_writes(done)
        if self.history is not None:
            self.history.append(done)
        if self._planning:
            self._planning.commit()
        if journal := self.journal:
            stops = self.is_gated or request.revision or (request.one_step and self.steps)
            status: Status = "done" if not frame.next else "paused" if stops else "running"
            journal.note(written=self.written, handed_up=[asdict(each) for each in self.handed_up] or None)
            journal.record(frame, done, "update" if request.revision else "loop", status)
            self.tasks = []
            yield from self._await_commits(journal.lag)
        if self._planning:
            self._planning.done()
        for applied in self._applied:
            applied.set_result(None)
        self._applied = ()
        self._report_barrier(ran_on, before, done)

    def _report_barrier(self, ran_on: Topology, before: Frame, done: Sequence[Finished]) -> None:
        if self.watchers:
            step, nodes = self.frame.step, self.topology.nodes
            if self.topology is not ran_on:
                added = tuple(name for name in nodes if name not in ran_on.nodes)
                removed = tuple(name for name in ran_on.nodes if name not in nodes)
                self.emit(GraphEdited(step, self.topology.version, added, removed))
            keys = {key: None for task in done for update in task.result.writes for key in update}
            self.emit(StateUpdate(step, tuple(keys), self.frame.values))
        if self.reporter:
            self.reporter.streamed.clear()
            if self.reporter.follows_steps:
                self.reporter.barrier_passed(before, self.frame, done)

    def _meets_gate(self, done: Sequence[Finished]) -> bool:
        before, after = self.request.interrupt_before, self.request.interrupt_after
        if after and any(each.name in after or (EVERY_NODE in after and each.name != START) for each in done):
            return True
        return bool(before) and any(name in before or EVERY_NODE in before for name in self.frame.names)

    def _note_handed_up(self, done: Sequence[Finished]) -> None:
        for task in done:
            if task.result.parent:
                self.handed_up = [*self.handed_up, *task.result.parent]

    def _note_writes(self, done: Sequence[Finished]) -> None:
        if done[0].name == START and not self.request.revision:
            return
        added: dict[str, list[Any]] = {}
        for task in done:
            for key, value in (entry for update in task.result.writes for entry in update.items()):
                writes = added.setdefault(key, [])
                if self.topology.schema.channel(key).reduces:
                    writes.append(Overwrite(None) if type(value) is Overwrite else value)
        written = self.written or {}
        self.written = written | {key: written.get(key, []) + writes for key, writes in added.items()}

    def _before_step(self) -> Generator[Any, Any, bool]:
        """Wait for whatever must come first. Returns whether the run stops here."""
        if self.request.one_step and self.steps:
            return True
        if self.is_draining:
            raise self.closed_error()
        if self.journal and self.journal.in_flight:
            yield from self._await_commits(self.journal.lag)
        while self.reporter and not self.is_reader and self.reporter.outlet.is_full:
            self.waits_for = "reader"
            self.reporter.outlet.when_room(lambda: self.tell(bool, None))
            yield from self.receive()
        self.waits_for = "tasks"
        return False

    def _await_commits(self, lag: int) -> Signals:
        journal: Any = self.journal
        self.waits_for = "store"
        while journal.in_flight > lag and not journal.error:
            yield from self.receive(is_ending=True)
        if journal.error:
            raise journal.error

    def _conclude(self) -> None:
        """The run has finished or paused."""
        frame = self.frame
        self.values = frame.values
        questions = [task.error.interrupts for task in self.tasks if isinstance(task.error, GraphInterrupt)]
        if questions:
            self.interrupts = tuple(each for interrupts in questions for each in interrupts)
            if finished := [task for task in self.tasks if task.error is None and task.result.writes]:
                self.values = merge(self.topology.schema, frame, finished)
        if self.handed_up and not (self.parent_task or self.request.is_detailed):
            raise InvalidUpdateError(
                "a node returned Command(graph=Command.PARENT), and this graph has no parent.\n"
                "Run it as a subgraph, or read Outcome.goto_parent from invoke_detailed."
            )
        if self.journal and self.journal.is_touched and (questions or self.journal.line.head.status == "running"):
            self.journal.end("paused" if frame.next else "done", [each.id for each in self.interrupts], "")
        self.status = "paused" if frame.next else "done"
        if self.reporter and (questions or self.is_gated):
            self.reporter.paused(frame, questions or [()], self.values)
        if self.watchers:
            is_done = self.status == "done"
            self.emit(
                End(frame.step, self.values) if is_done else Interrupted(frame.step, self.interrupts, frame.names)
            )

    def _blame(self, done: Sequence[Finished]) -> None:
        """A barrier failed. Results that could never pass one are forgotten, so that mended nodes run again."""
        if journal := self.journal:
            culprits = blamed(self.guardian.topology, self.frame, done)
            if journal.input and not culprits:
                journal.keep_input()
                journal.is_touched = True
            for task in culprits:
                if type(task) is Task and task.memory:
                    task.memory.result = None
                    journal.remember(task.index, task.memory)

    def _failure(self, task: Task) -> BaseException:
        error: Any = task.error
        attempts = f"{task.attempts} attempt{'s' * (task.attempts != 1)}"
        who = "The error_handler of node" if task.handling else "Node"
        note = f"{who} {task.name!r} failed in step {task.frame.step + 1}, after {attempts}."
        if note not in getattr(error, "__notes__", ()):
            BaseException.add_note(error, note) if hasattr(error, "__dict__") else None
        return error  # type: ignore[no-any-return]

    def _too_many_steps(self) -> GraphRecursionError:
        return GraphRecursionError(
            f"the run used its {self.request.recursion_limit} supersteps, and would run "
            f"{', '.join(map(repr, dict.fromkeys(self.frame.names)))} next.\n"
            "If it is not stuck in a loop, raise recursion_limit in compile() or in the call's config."
        )

    def _time_out(self) -> None:
        self.cancel(RunTimeoutError(f"the run passed its deadline of {self.request.deadline:g} s."))

    def _abort(self, error: BaseException) -> None:
        self.error, self.unsent, self.waits_for = error, None, "store"
        self.give_up_tasks()
        is_cancelled = not isinstance(error, Exception) or isinstance(error, RunCancelledError | GraphClosedError)
        self.status = "cancelled" if is_cancelled else "failed"
        if not is_cancelled:
            log("error", "run failed", error=describe(error), **self.log_fields(self.failed))
        if self.watchers:
            self.emit(Error(self.frame.step + 1 if self.frame else 0, self.failed and self.failed.name, error))
        if (journal := self.journal) and journal.is_touched and not journal.error:
            for task in self.tasks:
                if task.is_open and task.is_settled and task.error is None:
                    task.is_open = False
                    self._keep(task)
            asked = (each.id for task in self.tasks if task.memory and isinstance(task.error, GraphInterrupt)
                     for each in task.memory.interrupts)  # fmt: skip
            # A run that close() stopped is left as a crash would leave it, for recover().
            status = "running" if isinstance(error, GraphClosedError) else self.status
            journal.end(status, asked, "" if is_cancelled else describe(error))

    def _leave(self) -> None:
        guardian = self.guardian
        self.is_sealed = True
        if self.journal:
            self.journal.release()
        if self.needs_care:
            self._tidy()
        if self.request.caller:
            self.request.caller.extras.children.pop(self, None)
        if self._router_scope:
            self._router_scope.task = None
        self.tasks = []
        self.letters.clear()
        if not self.request.revision:
            endings = guardian.metrics.endings
            endings.append((self.status, self.now() - self.began))
            if len(endings) > BATCH // 16:
                guardian.metrics.nudge()
        guardian.runs.pop(self, None)
        if guardian.is_closed and not guardian.runs:
            guardian.idle.set()

    def _tidy(self) -> None:
        if self._planning:
            self._planning.give_back()
        while self.sent:
            self._applied += (self.sent.popleft()[1],)
        for applied in self._applied:
            applied.set_exception(RunCancelledError("the run ended before a barrier could apply the update."))
        for watcher in self.watchers:
            watcher.run_ended(self)

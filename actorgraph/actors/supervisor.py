"""The supervisor: one run's actor, from its opening, through its supersteps, to its end."""

import asyncio
from collections import deque
from collections.abc import Generator, Sequence
from contextvars import copy_context
from time import perf_counter
from typing import Any

from actorgraph.actors.attempt import Task
from actorgraph.actors.clock import Timer, system_clock
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.journal import Journal
from actorgraph.actors.langchain_config import langgraph_getter, share_config
from actorgraph.actors.metrics import BATCH
from actorgraph.actors.opening import ThreadOpening, open_without_thread
from actorgraph.actors.outlet import Outlet
from actorgraph.actors.passage import BarrierKeeper
from actorgraph.actors.reporter import Reporter
from actorgraph.actors.request import Options, Request
from actorgraph.actors.run import FLUSH, Signals
from actorgraph.actors.tallies import describe
from actorgraph.actors.tokens import TOKENS
from actorgraph.actors.watchers import LOG_CONTEXT
from actorgraph.commands import GraphInterrupt
from actorgraph.engine.barrier import Finished, merge
from actorgraph.errors import (
    GraphClosedError,
    GraphRecursionError,
    InvalidUpdateError,
    RunCancelledError,
    RunTimeoutError,
)
from actorgraph.events import End, Error, Interrupted
from actorgraph.logs import log, uses_structlog
from actorgraph.store.records import Address

_BREATH_SECONDS = 0.005
_PARTING_SECONDS = 1.0
_next_breath = 0.0


class Supervisor(BarrierKeeper):
    """`life` is a generator, so that one engine serves both shells: see `shells`."""

    __slots__ = ()

    def __init__(self, guardian: Guardian, options: Options, request: Request, outlet: Outlet | None = None) -> None:
        topology, now = guardian.topology, guardian.setting.now
        super().__init__(guardian, options, request, topology, deque(), copy_context(), now, options.store, {})
        self.owner = id(self)
        if request.config:
            share_config(self.context, request.config)
        if outlet:
            outlet.wake, self.is_reader, self.may_inline = self.rouse, True, not outlet.is_live
        if request.caller and (task := request.caller.task):
            self.owner, self.depth = task.run.owner, task.run.depth
            if request.call_id:
                self.parent_task, self.store = task, task.run.store if self.store is None else self.store
                above = task.run.reporter
                outlet = outlet or (above.outlet if above and above.outlet.subgraphs else None)
        if outlet:
            self.reporter = Reporter(self, outlet)
        if request.store:
            self.journal = Journal(self, request.store, Address(request.thread_id or "", request.ns))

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
            yield from self._supersteps()
            self._conclude()
            if self.journal:
                yield from self._await_commits(0)
        except BaseException as error:
            self._abort(error)
            # A reader that closes its stream may be the garbage collector, on a thread that must not wait.
            if self.journal and self.journal.in_flight and not isinstance(error, GeneratorExit):
                yield from self._await_last_writes(self.journal)
        finally:
            try:
                self._leave(timer)
            except BaseException:  # Ctrl-C must not leave the thread held, or close() waiting.
                self._let_go()
                raise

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
        if self.guardian.watchers or self.reporter or uses_structlog():
            self._choose_watchers()
        has_gates = request.interrupt_before or request.interrupt_after or request.one_step
        keeps_record = self.journal or request.is_detailed or request.hands_back or self.sent is not None
        is_followed = self.watchers or (self.reporter and (self.reporter.follows_steps or not self.is_reader))
        if has_gates or keeps_record or is_followed:
            self.needs_care = True

    def _choose_watchers(self) -> None:
        watchers = [each for each in self.guardian.watchers if each.wants(self)]
        watchers += [LOG_CONTEXT] if uses_structlog() else []
        if (reporter := self.reporter) and reporter.is_watcher:
            watchers += [reporter, TOKENS] if "messages" in reporter.modes else [reporter]
        self.watchers, self.routed = tuple(watchers), self._routed if watchers else None
        for watcher in watchers:
            watcher.run_started(self)

    def _open_run(self) -> Generator[Any, Any, Sequence[Finished]]:
        """Set the first frame, and return the tasks that are ready for the first barrier."""
        journal = self.journal
        if journal and self.parent_task and journal.store.fences:
            yield from self.blocking(journal.store.pass_fences)
        done = (yield from ThreadOpening(self, journal).open()) if journal else open_without_thread(self)
        if self._planning and not (done or self.frame.next or self.request.revision):
            done = yield from self._planning.reopen()
        if not done and self.reporter:
            self.reporter.values(self.frame.values)
        return done

    def _supersteps(self) -> Signals:
        """Pass a barrier and run a step, in turn, until the run ends or pauses."""
        global _next_breath
        done = yield from self._open_run()
        letters, request, metrics = self.letters, self.request, self.guardian.metrics
        chunks = self.reporter.outlet.chunks if self.reporter and self.is_reader else None
        while True:
            began = perf_counter()
            if done:
                self.frame = yield from self._pass_barrier(done)
                if self.steps:
                    metrics.barriers.append(perf_counter() - began)
                    if not self.steps & 255 and len(metrics.barriers) > BATCH:
                        metrics.nudge()
            if not self.frame.next or (self.needs_care and (yield from self._stops_before_step())):
                return
            if self.steps >= request.recursion_limit:
                raise self._too_many_steps()
            if self.is_async and began > _next_breath:  # Nodes that never suspend must not starve the loop.
                _next_breath = began + _BREATH_SECONDS
                yield asyncio.sleep(0)
            done = tasks = self.plan_tasks()
            if chunks:
                yield FLUSH
            self.dispatch(tasks)
            while self.pending:
                if letters and not (chunks and len(tasks) > 1) and not self.halt:
                    handler, message = letters.popleft()
                    handler(message)
                else:
                    yield from self.receive()
                if suspended := self.suspended:
                    self.suspended = None
                    yield suspended
            if self.stopped:
                if self.halt:
                    raise self.halt
                if self.failed and self.failed.error is not None:
                    raise _noted(self.failed.error, self.failed)
                return
            self.steps += 1

    def _conclude(self) -> None:
        """The run has finished or paused."""
        frame = self.frame
        self.values = frame.values
        if not (self.stopped or self.handed_up):
            self._note_handed_up(self.tasks)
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
            self.emit(Error(self.frame.step + 1 if self.frame else 0, self.failed.name if self.failed else None, error))
        if (journal := self.journal) and journal.is_touched and not journal.error and not self._is_at_rest(journal):
            for task in self.tasks:
                if task.is_open and task.is_settled and task.error is None:
                    task.is_open = False
                    self._keep(task)
            asked = (each.id for task in self.tasks if task.memory and isinstance(task.error, GraphInterrupt)
                     for each in task.memory.interrupts)  # fmt: skip
            # A run that close() stopped is left as a crash would leave it, for recover().
            status = "running" if isinstance(error, GraphClosedError) else self.status
            journal.end(status, asked, "" if is_cancelled else describe(error))

    def _is_at_rest(self, journal: Journal) -> bool:
        """Whether the thread's end or pause has been sent to the store, so that it stays the last word."""
        return journal.line.head.status in ("done", "paused") and not journal.line.has_changes

    def _await_last_writes(self, journal: Journal) -> Signals:
        """A run that was told to stop waits only so long, since a stuck store may be why."""
        over: list[None] = []

        def end_wait() -> None:
            over.append(None)
            self.tell(bool, None)

        journal.store.tell(journal.store.after_commit, end_wait)
        timer = system_clock.call_at(system_clock.now() + _PARTING_SECONDS, end_wait)
        if self.status == "failed" and not self.halt:
            timer.cancel()
        while self.letters or not over:
            yield from self.receive(is_ending=True)
        timer.cancel()

    def _leave(self, deadline: Timer | None) -> None:
        guardian = self.guardian
        if deadline:
            deadline.cancel()
        self.is_sealed = True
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
        self._let_go()
        if not self.request.revision:
            self.journal = self.reporter = self.routed = None  # They refer back, and would outlive the run.

    def _let_go(self) -> None:
        guardian, self.driver = self.guardian, None
        if self.journal:
            self.journal.release()
        guardian.runs.pop(self, None)
        if guardian.is_closed and not guardian.runs:
            guardian.idle.set()

    def _tidy(self) -> None:
        if self._planning:
            self._planning.give_back()
        while self.sent:
            self.applied += (self.sent.popleft()[1],)
        for applied in self.applied:
            applied.set_exception(RunCancelledError("the run ended before a barrier could apply the update."))
        for watcher in self.watchers:
            watcher.run_ended(self)


def _noted(error: BaseException, task: Task) -> BaseException:
    attempts = f"{task.attempts} attempt{'s' * (task.attempts != 1)}"
    who = "The error_handler of node" if task.handling else "Node"
    note = f"{who} {task.name!r} failed in step {task.frame.step + 1}, after {attempts}."
    if getter := langgraph_getter(error):
        note += f" It called LangGraph's {getter}(). Import {getter} from actorgraph."
    if note not in getattr(error, "__notes__", ()):
        vars(error).setdefault("__notes__", []).append(note)  # add_note fails on a frozen dataclass.
    return error

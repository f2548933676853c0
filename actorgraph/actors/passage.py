"""The part of the supervisor that works around a barrier: routers, plans, gates, checkpoints and reports."""

from collections.abc import Generator, Sequence
from inspect import isawaitable
from types import CoroutineType
from typing import Any

from msgspec.structs import asdict, replace

from actorgraph.actors.attempt import CURRENT, Attempt, Task
from actorgraph.actors.lanes import awaited_in, begun_in
from actorgraph.actors.request import EVERY_NODE
from actorgraph.actors.run import Signals
from actorgraph.actors.runtime import with_extras
from actorgraph.actors.superstep import StepRunner
from actorgraph.commands import START, Overwrite
from actorgraph.engine.barrier import Done, Finished, Frame, Target, blamed, merge, name_of_target, route
from actorgraph.events import GraphEdited, RouteDispatched, StateUpdate
from actorgraph.graph.calls import Call
from actorgraph.graph.topology import Topology
from actorgraph.state.channels import Values
from actorgraph.state.results import Result
from actorgraph.store.records import Status


class BarrierKeeper(StepRunner):
    """Everything here runs in the run's turn."""

    __slots__ = ()

    def consult(self, task: Any, router: Call, state: Any) -> Any:
        scope = self._router_scope
        if scope is None:
            scope = self._router_scope = Attempt(None)
            self.context.run(CURRENT.set, scope)
        if type(task) is not Task:
            task = Task(self, task.name, self.frame, owner=self.owner)  # type: ignore[arg-type]
        scope.task = task
        if router.wants:
            answer = self.context.run(with_extras, router.fn, router.wants, state)
        else:
            answer = self.context.run(router.fn, state)
        if type(answer) is CoroutineType and self.is_async:
            return begun_in(self.context.copy(), answer)
        return answer if type(answer) is str or not isawaitable(answer) else awaited_in(self.context.copy(), answer)

    def _routed(self, source: str, targets: list[Target]) -> None:
        self.emit(RouteDispatched(self.frame.step + 1, source, tuple(map(name_of_target, targets))))

    def _pass_barrier(self, done: Sequence[Finished]) -> Generator[Any, Any, Frame]:
        """Move to the graph's newest version, and to the next frame."""
        if self.needs_care:
            return self._pass_with_care(done)
        ran_on, frame = self.topology, self.frame
        topology = self.topology = self.guardian.topology
        return route(topology, ran_on, frame, done, merge(topology.schema, frame, done, self.layouts), self)

    def _pass_with_care(self, done: Sequence[Finished]) -> Generator[Any, Any, Frame]:
        ran_on, before, planning, self.waits_for = self.topology, self.frame, self._planning, "router"
        try:
            topology = planning.topology() if planning else self.guardian.topology
            values = merge(topology.schema, before, done, self.layouts)
            if self.sent:
                values = self._apply_sent(values)
            if planning and self.request.planner:
                yield from planning.plan(values)
                topology = planning.topology()
                if planning.starts:
                    done = [*done, Done(START, Result(goto=planning.starts, follow_edges=False))]
            self.frame = yield from route(topology, ran_on, before, done, values, self)
        except BaseException:
            self._blame(done)
            raise
        self.topology = topology
        yield from self._after_routing(done)
        if self.watchers or self.reporter:
            self._report_barrier(ran_on, before, done)
        return self.frame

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
                self.applied = (*self.applied, applied)
        return values

    def _after_routing(self, done: Sequence[Finished]) -> Signals:
        request, frame = self.request, self.frame
        self.is_gated = not request.revision and self._meets_gate(done)
        if self.sent is not None and (self.is_gated or not frame.next):
            self.is_sealed = True
            values = self._apply_sent(frame.values)
            frame = self.frame = replace(frame, values=values)
        self._note_handed_up(done)
        if self.written is not None:
            self.note_writes(done)
        if self.history is not None:
            self.history.append(done)
        if self._planning:
            self._planning.commit()
        if journal := self.journal:
            status: Status = "done" if not frame.next else "paused" if self._is_to_stop() else "running"
            journal.note(written=self.written, handed_up=[asdict(each) for each in self.handed_up] or None)
            journal.record(frame, done, "update" if request.revision else "loop", status)
            self.tasks = []
            yield from self._await_commits(journal.lag)
        if self._planning:
            self._planning.done()
        for applied in self.applied:
            applied.set_result(None)
        self.applied = ()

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

    def note_writes(self, done: Sequence[Finished]) -> None:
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

    def _is_to_stop(self) -> bool:
        """Whether the call ends at this barrier, even with tasks left."""
        return bool(self.is_gated or self.request.revision or (self.request.one_step and self.steps))

    def _stops_before_step(self) -> Generator[Any, Any, bool]:
        """Wait for whatever must come first. Returns whether the run stops here."""
        if self._is_to_stop():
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
            yield from self.receive()
        if journal.error:
            raise journal.error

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

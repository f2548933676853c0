"""Applies a change from outside the graph: `update_state`, or the first checkpoint of a fork."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actorgraph.actors.continuing import outside_result
from actorgraph.actors.finding import Found
from actorgraph.actors.inheritance import Inheritance
from actorgraph.actors.journal import Journal
from actorgraph.actors.request import Revision
from actorgraph.actors.restoring import Restored
from actorgraph.commands import END, START
from actorgraph.engine.barrier import Done, Frame, name_of_target, resolve
from actorgraph.errors import InvalidUpdateError, nearest
from actorgraph.graph.topology import Topology
from actorgraph.state.channels import Values
from actorgraph.state.results import Result
from actorgraph.store.records import AMENDMENT
from actorgraph.store.tasks import Memory

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

COPY = "__copy__"
"""As `as_node`, makes a fork that keeps its next tasks."""


def revise(run: "Supervisor", journal: Journal, found: Found, revision: Revision) -> Sequence[Done]:
    """Set the run's frame, and return the results that its one barrier merges."""
    topology, restored, thread_id = run.topology, found.restored, journal.address.thread_id
    if revision.from_thread and found.line.head.seq:
        raise InvalidUpdateError(f"thread {thread_id!r} exists.\nFork into a new thread id.")
    journal.note_metadata()
    name, result = revision.as_node, outside_result(run, revision.values)
    if name not in (None, START, END, COPY) and name not in topology.nodes:
        raise InvalidUpdateError(f"as_node={name!r} is no node. {nearest(name, topology.nodes)}")
    if restored is None:
        if revision.is_fork or name == COPY or journal.address.ns:
            raise InvalidUpdateError(f"thread {thread_id!r} has no checkpoint there to change.\nRun it first.")
        run.frame = Frame(topology.schema.started({}), {}, (), -1)
        return (Done(name or START, result),)
    if revision.is_fork or name == COPY:
        _fork(run, journal, restored, revision, result)
        return ()
    journal.note(last_ran=list(found.last_ran))  # Or each of many updates would search back past all the others.
    if not found.is_newest:
        restored.begin_afresh()
    update = _Update(run, journal, restored, found.last_ran)
    if name == END:
        done = update.end(result)
    elif name is None:
        done = update.correct(result)
    elif found.is_newest and name in map(name_of_target, restored.due):
        done = update.stand_in(name, result)
    else:
        done = update.act_as(name, result)
    run.frame = replace(restored, next=()).frame(topology, thread_id)
    return done


class _Update:
    """The ways that an update meets the open step. Each fits `restored` to it, and returns the barrier's results."""

    def __init__(self, run: "Supervisor", journal: Journal, restored: Restored, last_ran: Sequence[str]) -> None:
        self.run, self.journal, self.restored, self.last_ran = run, journal, restored, last_ran
        self.topology, self.schema = run.topology, run.topology.schema
        self.finished = {index for index, each in restored.memories.items() if each.result} - {AMENDMENT}

    def correct(self, result: Result) -> Sequence[Done]:
        """The tasks that are due stay due, unless the routers of the last node may now choose others."""
        restored = self.restored
        is_routed = not (restored.position.record.is_directed or self.finished or restored.due != restored.next)
        last, *others = self.last_ran or (START,)
        is_known = not others and (last in self.topology.nodes or last == START)
        self._keep_results(self.finished)
        if is_known and (is_routed or (result.is_directed and not self.finished)):
            return self._follow(last, self._with_ephemerals(result))
        return self._keep_step(last if is_known else START, result)

    def stand_in(self, name: str, result: Result) -> Sequence[Done]:
        """For the node's unfinished tasks. The step ends unless another task is unfinished."""
        restored = self.restored
        own = {index for index, each in enumerate(restored.due) if name_of_target(each) == name}
        self._keep_results(self.finished)
        if not (replaced := own - self.finished):
            return self._keep_step(name, result)
        first = min(replaced)
        shown = replace(restored.memories.get(first) or Memory(), result=result)
        self.journal.annotate(restored.position, first, shown)  # History shows the update as that task's result.
        if len(self.finished | replaced) == len(restored.next):
            return [*restored.finished(), Done(name, result)]
        resolve(self.topology, name, result.goto)
        restored.memories |= {index: Memory(Result(follow_edges=False)) for index in replaced}
        restored.memories[first] = Memory(replace(result, writes=()))
        return self._keep_step(name, Result(result.writes))

    def act_as(self, name: str, result: Result) -> Sequence[Done]:
        self._keep_results(())
        self.restored.waited = tuple(each for each in self.restored.waited if each != name)
        return self._follow(name, result)

    def end(self, result: Result) -> Sequence[Done]:
        """Drop every task that is due, and keep the writes of those that have finished."""
        self._keep_results(self.finished)
        restored = self.restored
        self._apply([update for task in restored.finished() for update in task.result.writes])
        restored.held = ()
        return (Done(START, Result(result.writes, follow_edges=False)),)

    def _keep_results(self, indexes: Collection[int]) -> None:
        restored = self.restored
        restored.keep([AMENDMENT, *indexes])
        restored.amend(self.schema)
        for index in self.finished.difference(indexes):
            restored.memories[index].result = None

    def _follow(self, name: str, result: Result) -> Sequence[Done]:
        """The node's edges choose the next tasks afresh. What had only waited its turn goes back to waiting."""
        restored, nodes = self.restored, self.topology.nodes
        self.journal.inherited = Inheritance(restored, is_same_step=False)
        waited = (each for each in restored.waited if each in nodes)
        restored.held += tuple(each for each in waited if name in self.last_ran or nodes[each].defer)
        return (Done(name, replace(result, goto=(*result.goto, *_keep_joins(self.topology, restored, name)))),)

    def _keep_step(self, name: str, result: Result) -> Sequence[Done]:
        """The same step follows the update, and its finished tasks stay finished."""
        self._write_first({key for update in result.writes for key in update})
        self.journal.inherited = Inheritance(self.restored, is_same_step=True)
        writes = self._with_ephemerals(result).writes
        due = (each for each in self.restored.next if name_of_target(each) != START)  # An input is no task.
        return (Done(name, Result(writes, (*due, *result.goto), follow_edges=False)),)

    def _write_first(self, keys: set[str]) -> None:
        """Apply what finished tasks wrote to these keys now, or their barrier would undo the update."""
        updates = (update for task in self.restored.finished() for update in task.result.writes)
        self._apply([{key: update[key] for key in keys & update.keys()} for update in updates])
        self.restored.override(keys)

    def _apply(self, updates: list[Values]) -> None:
        """As one step's writes, but where a key takes one writer the last wins: a conflict may be why it stopped."""
        restored, channel = self.restored, self.schema.channel
        last = {key: value for update in updates for key, value in update.items() if channel(key).one_writer}
        writes = (*({key: update[key] for key in update if key not in last} for update in updates), last)
        step = [(START, update) for update in writes]
        restored.values = self.schema.reduce(restored.values, step, restored.step, expire=False)
        if self.run.written is not None:
            self.run.note_writes([Done(START, Result(writes))])

    def _with_ephemerals(self, result: Result) -> Result:
        """The step that they were written for is still to run."""
        values = self.restored.values
        keys = [key for key in self.schema.ephemeral if key in values and all(key not in w for w in result.writes)]
        return replace(result, writes=(*result.writes, {key: values[key] for key in keys})) if keys else result


def _keep_joins(topology: Topology, restored: Restored, acting: str) -> list[str]:
    """A join whose sources have all arrived stays due, since an update cannot bring them all again.

    Returns the nodes to go to. Where `acting` is a source, the others' arrivals are put back instead.
    """
    targets = []
    for join in topology.joins:
        is_due = join.target in restored.next and join.target != acting
        was_joined = restored.position.record.source != "loop" or not set(restored.ran).isdisjoint(join.sources)
        if is_due and was_joined and join not in restored.arrivals:
            if acting in join.sources:
                restored.arrivals[join] = set(join.sources) - {acting}
            else:
                targets.append(join.target)
    return targets


def _fork(run: "Supervisor", journal: Journal, restored: Restored, revision: Revision, result: Result) -> None:
    schema = run.topology.schema
    restored.begin_afresh()
    restored.keep(restored.memories.keys())
    restored.amend(schema)
    restored.override({key for update in result.writes for key in update})
    if revision.continue_at is not None:
        restored.memories = {}
        restored.next = tuple(resolve(run.topology, START, revision.continue_at))
        restored.held = restored.waited = ()
    for update in result.writes:
        # A fork replaces values. They still pass their reducer, which may give them ids or another form.
        values = {key: value for key, value in restored.values.items() if not (revision.is_fork and key in update)}
        restored.values = schema.reduce(values, [(START, update)], restored.step, expire=False)
    frame = restored.frame(run.topology, journal.address.thread_id, is_amended=bool(result.writes))
    run.frame = replace(frame, step=restored.step + 1)
    journal.inherited = Inheritance(restored, is_same_step=True)
    journal.fork(run.frame, restored, "paused" if frame.next else "done")

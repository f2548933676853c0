"""Applies a change from outside the graph: `update_state`, or the first checkpoint of a fork."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actorgraph.actors.continuing import outside_result
from actorgraph.actors.finding import Found
from actorgraph.actors.journal import Journal
from actorgraph.actors.request import Revision
from actorgraph.actors.restoring import Restored
from actorgraph.commands import END, START
from actorgraph.engine.barrier import Done, Frame, name_of_target, resolve
from actorgraph.errors import InvalidUpdateError, nearest
from actorgraph.graph.topology import Topology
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
    result = outside_result(run, revision.values)
    if restored is None:
        if revision.is_fork or journal.address.ns:
            raise InvalidUpdateError(f"thread {thread_id!r} has no checkpoint there to change.\nRun it first.")
        run.frame = Frame(topology.schema.started({}), {}, (), -1)
        return (Done(_acting_node(topology, revision, ()), result),)
    if revision.is_fork or revision.as_node == COPY:
        _fork(run, journal, restored, revision, result)
        return ()
    return _update(run, journal, found, restored, revision, result)


def _update(
    run: "Supervisor", journal: Journal, found: Found, restored: Restored, revision: Revision, result: Result
) -> Sequence[Done]:
    topology, thread_id = run.topology, journal.address.thread_id
    name = _acting_node(topology, revision, found.last_ran)
    journal.note(last_ran=list(found.last_ran))  # Or each of many updates would search back past all the others.
    open_names = list(map(name_of_target, restored.next))
    # The edges of a node that chose its own way, or failed, would lead somewhere that it never went.
    keeps_next = revision.as_node is None and restored.position.record.is_directed and not result.is_directed
    # Standing in for one task of the open step must not lose what its siblings have done.
    keeps_step = found.is_newest and not keeps_next and (name == END or name in open_names)
    restored.keep([AMENDMENT, *(index for index, each in enumerate(open_names) if keeps_step and each != name)])
    restored.amend(topology.schema)
    done = [each for each in restored.finished() if keeps_step and each.name != name]
    if name == END:
        run.frame = replace(restored, next=(), held=()).frame(topology, thread_id)
        return [*map(_writes_only, done), _writes_only(Done(START, result))]
    if keeps_step:
        _stand_in(journal, restored, open_names.index(name), result)
    elif found.is_newest:
        journal.inherited = _recorded_effects(restored)
    if keeps_next:
        result = replace(result, goto=restored.next, follow_edges=False)
    else:
        result = replace(result, goto=(*result.goto, *_keep_joins(topology, restored, name, {e.name for e in done})))
    run.frame = replace(restored, next=()).frame(topology, thread_id)
    return [*done, Done(name, result)]


def _recorded_effects(restored: Restored) -> dict[str, Memory]:
    """Correcting the state of a paused node must not make it repeat what it did with `once`."""
    tasks = ((target, restored.memories.get(index)) for index, target in enumerate(restored.next))
    return {
        name: Memory(once=memory.once) for name, memory in tasks if isinstance(name, str) and memory and memory.once
    }


def _writes_only(task: Done) -> Done:
    return Done(task.name, Result(task.result.writes, follow_edges=False))


def _stand_in(journal: Journal, restored: Restored, index: int, result: Result) -> None:
    """History shows the update as that task's result."""
    memory = restored.memories.get(index) or Memory()
    if memory.result is None:
        journal.annotate(restored.position, index, replace(memory, result=result))


def _keep_joins(topology: Topology, restored: Restored, acting: str, finished: set[str]) -> list[str]:
    """A join whose sources have all arrived stays due, since an update cannot bring them all again.

    Returns the nodes to go to. Where `acting` is a source, the others' arrivals are put back instead.
    """
    targets = []
    for join in topology.joins:
        is_due = join.target in restored.next and join.target != acting and join.target not in finished
        was_joined = restored.position.record.source != "loop" or not set(restored.ran).isdisjoint(join.sources)
        if is_due and was_joined and join not in restored.arrivals:
            if acting in join.sources:
                restored.arrivals[join] = set(join.sources) - {acting}
            else:
                targets.append(join.target)
    return targets


def _fork(run: "Supervisor", journal: Journal, restored: Restored, revision: Revision, result: Result) -> None:
    schema = run.topology.schema
    restored.keep([AMENDMENT])
    restored.amend(schema)
    if revision.continue_at is not None:
        restored.next, restored.held = tuple(resolve(run.topology, START, revision.continue_at)), ()
    for update in result.writes:
        # A fork replaces values. They still pass their reducer, which may give them ids or another form.
        values = {key: value for key, value in restored.values.items() if not (revision.is_fork and key in update)}
        restored.values = schema.reduce(values, [(START, update)], restored.step, expire=False)
    frame = restored.frame(run.topology, journal.address.thread_id, is_amended=bool(result.writes))
    run.frame = replace(frame, step=restored.step + 1)
    journal.fork(run.frame, restored, "paused" if frame.next else "done")


def _acting_node(topology: Topology, revision: Revision, ran: Sequence[str]) -> str:
    if (name := revision.as_node) is None:
        if len(ran) > 1:
            raise InvalidUpdateError(
                f"the last step ran {', '.join(map(repr, ran))}, so it is not clear whose update this is.\n"
                "Say which with as_node=."
            )
        name = ran[0] if ran else START
    if name not in topology.nodes and name not in (START, END):
        raise InvalidUpdateError(f"as_node={name!r} is no node. {nearest(name, topology.nodes)}")
    return name

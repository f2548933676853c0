"""How a run begins: it takes its thread, then starts a turn, continues or applies a revision."""

from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from actorgraph.actors.clock import system_clock
from actorgraph.actors.continuing import begin_with_orders, continue_thread, outside_result
from actorgraph.actors.finding import Finder, Found
from actorgraph.actors.journal import Journal
from actorgraph.actors.owners import Claim
from actorgraph.actors.restoring import Restored
from actorgraph.actors.revising import revise
from actorgraph.commands import START, Command, Send
from actorgraph.engine.barrier import Done, Frame
from actorgraph.errors import DeadlockError, EmptyInputError, GraphConfigError, ResumeError, UnknownRouteError
from actorgraph.graph.parts import Join
from actorgraph.state.channels import Values
from actorgraph.state.results import Result, read_input
from actorgraph.store.records import AMENDMENT

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor


def _begin_input(run: "Supervisor", values: Values, step: int, arrivals: dict[Join, set[str]]) -> Sequence[Done]:
    """Set the run's frame to just before its input, and return the input as a finished task."""
    schema, request = run.topology.schema, run.request
    writes = read_input(schema, request.input)
    values = schema.started(values)
    if schema.defaults:
        unset = [key for key in schema.defaults if key not in values and key not in writes]
        values = values | {key: schema.defaults[key]() for key in unset}
    run.frame = Frame(values, values, (Send(START, writes),), step, (), arrivals)
    if request.start_at is None:
        return (Done(START, Result((writes,))),)
    return (Done(START, Result((writes,), goto=(request.start_at,), follow_edges=False)),)


def open_without_thread(run: "Supervisor") -> Sequence[Done]:
    """`ThreadOpening.open`, for a run with no checkpointer."""
    request = run.request
    if request.frame:
        if request.plans:
            run.planning().adopt(request.plans)
        if gone := [name for name in request.frame.names if name not in run.topology.nodes]:
            raise UnknownRouteError(f"the next step runs {gone[0]!r}, which was removed.\nInject it again.")
        run.frame = request.frame
        return ()
    if type(request.input) is Command:
        if request.input.resume is not None:
            raise ResumeError("there is no paused thread to answer.\nCompile with a checkpointer.")
        return begin_with_orders(run, outside_result(run, request.input))
    if request.input is None and not request.call_id:
        raise EmptyInputError("the input is None, which continues a thread, and the graph has no checkpointer.")
    return _begin_input(run, {}, -1, {})


class ThreadOpening:
    """Runs in the supervisor's turn. Nothing is written until everything has been checked."""

    def __init__(self, run: "Supervisor", journal: Journal) -> None:
        self.run, self.journal, self.request = run, journal, run.request
        self.address = journal.address

    def open(self) -> Generator[Any, Any, Sequence[Done]]:
        """Set the run's frame, and return the tasks that are ready for its first barrier."""
        run, journal = self.run, self.journal
        if journal.claim:
            journal.claim.run = run
        elif ":" not in self.address.ns:  # A subgraph call's line is its task's alone.
            yield from self._take_thread()
        if run.parent_task and (above := run.parent_task.run.journal):
            if not above.is_secure:
                yield from run.blocking(above.secure)
            self._rest_on(above)
        find = Finder(run, journal).find
        found = find() if journal.store.is_local else (yield from run.blocking(find))
        journal.attach(found.line)
        if restored := found.restored:
            self._adopt(found, restored)
        if self.request.revision:
            return revise(run, journal, found, self.request.revision)
        return self._begin_turn(found) if self._is_new_turn(found) else continue_thread(run, journal, found)

    def _take_thread(self) -> Generator[Any, Any, None]:
        run, owners = self.run, self.journal.store.owners
        answers: list[Exception | None] = []
        claim = self.journal.claim = Claim(
            self.address.head,
            self.address.thread_id,
            run,
            partial(run.tell, answers.append),
            partial(_objection, run),
            self.request.if_busy == "queue",
        )
        run.waits_for = "thread"
        owners.tell(owners.claim, claim)
        while not answers:
            yield from run.receive()
        if answers[0]:
            raise answers[0]

    def _rest_on(self, above: Journal) -> None:
        """Tie a subgraph's checkpoints to the one that its parent stands at."""
        journal = self.journal
        journal.parents = above.parents | {above.address.ns: above.seq}
        journal.thread_floor = above.thread_floor if above.address.ns else above.line.head.floor
        if ":" in self.address.ns and above.line.tip:
            journal.origin = (above.address.ns, above.line.tip)

    def _adopt(self, found: Found, restored: Restored) -> None:
        """Take over all that the stored checkpoint keeps beside the state."""
        journal, record = self.journal, restored.position.record
        journal.parent = record.seq if found.is_own else 0
        journal.notes, journal.orphans = restored.position.notes, restored.orphans
        self.run.layouts = restored.position.layouts.copy()
        self.run.written = journal.notes.get("written", self.run.written)
        if not self.run.parent_task:
            journal.parents, journal.origin = record.parents if found.is_own else {}, found.origin
        if plan := journal.notes.get("plan"):
            self.run.planning().restore(plan)

    def _is_new_turn(self, found: Found) -> bool:
        """A subgraph is given its input again on a resume, so for one this goes by which call last used its line."""
        if parent := self.run.parent_task:
            is_travelling = bool(parent.memory and parent.memory.travel) and found.is_replay
            return not is_travelling and (not found.restored or found.line.head.caller != self.request.call_id)
        return self.request.input is not None and type(self.request.input) is not Command

    def _begin_turn(self, found: Found) -> Sequence[Done]:
        run, journal = self.run, self.journal
        if restored := found.restored:
            if run.parent_task and found.is_newest and found.line.head.status == "paused":
                self._spare_sibling(restored)
            restored.keep([AMENDMENT])
            restored.amend(run.topology.schema)
            restored.next = restored.held = ()
            frame = restored.frame(run.topology, self.address.thread_id)
            done = _begin_input(run, frame.values, frame.step + 1, frame.arrivals)
        else:
            done = _begin_input(run, {}, -1, {})
        run.written = {} if self.request.hands_back else None
        found.line.head.caller, journal.input = self.request.call_id, run.frame
        journal.note(written=None, handed_up=None)
        journal.note_metadata()
        return done

    def _spare_sibling(self, paused: Restored) -> None:
        """A new turn would drop the pause of another call in this step, which would then drop this one's."""
        theirs = paused.position.record.parents
        if all(theirs.get(ns, seq) == seq for ns, seq in self.journal.parents.items()):
            raise GraphConfigError(
                f"subgraph {self.address.ns!r} has one history (checkpointer=True), and a parallel call is paused "
                "in it.\nCall it from separate nodes, or compile it without a checkpointer."
            )


def _objection(run: "Supervisor", holder: "Supervisor") -> Exception | None:
    """Why `run` would wait for `holder` for ever."""
    thread_id, ours, theirs = str(run.request.thread_id), run.driver, holder.driver
    if any(each.run is holder for each in run.callers()):
        return DeadlockError(
            f"a node of thread {thread_id!r} called a graph on that same thread, which its own run holds.\n"
            "Pass the node's config on, to make it a subgraph, or use another thread id."
        )
    if not (ours and theirs):
        return None
    if ours.would_block(theirs, run.context):
        return DeadlockError(
            f"thread {thread_id!r} is held by a stream, or an event loop, that this call would block.\n"
            "Finish or close the stream first; in a coroutine, use ainvoke."
        )
    return theirs.overdue(thread_id, run.context, system_clock.now(), has_deadline=bool(run.request.deadline))

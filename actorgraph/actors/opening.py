"""How a run begins: it takes its thread, then starts a turn, continues, forks or applies a revision."""

import asyncio
import threading
from collections.abc import Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from actorgraph.actors.journal import Journal
from actorgraph.actors.owners import Claim
from actorgraph.actors.request import Revision
from actorgraph.actors.restoring import Restored, restore
from actorgraph.commands import END, START, Command, Send
from actorgraph.engine.barrier import Done, Frame, name_of_target, resolve
from actorgraph.errors import (
    CheckpointNotFoundError,
    DeadlockError,
    EmptyInputError,
    InvalidUpdateError,
    ResumeError,
    SerializationError,
    nearest,
)
from actorgraph.state.channels import Values
from actorgraph.state.results import NOTHING, Result, read_input, read_result
from actorgraph.store.line import Line
from actorgraph.store.reading import Position
from actorgraph.store.records import AMENDMENT, Address, namespace_part, task_id
from actorgraph.store.tasks import Memory

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

COPY = "__copy__"


def begin_turn(run: "Supervisor", values: Values, step: int, arrivals: Any) -> Sequence[Done]:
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
    request = run.request
    if request.frame:
        run.frame = request.frame
        return ()
    if type(request.input) is Command:
        if request.input.resume is not None:
            raise ResumeError("there is no paused thread to answer.\nCompile with a checkpointer.")
        run.frame = Frame(run.topology.schema.started({}), {}, (), -1)
        return (Done(START, replace(_result_of(run, request.input), follow_edges=False)),)
    if request.input is None and not request.call_id:
        raise EmptyInputError("the input is None, which continues a thread, and the graph has no checkpointer.")
    return begin_turn(run, {}, -1, {})


def _result_of(run: "Supervisor", given: Any) -> Result:
    given = replace(given, resume=None) if type(given) is Command else given
    return read_result(run.topology.schema, START, given, NOTHING, {})


class _Found(Struct):
    line: Line
    restored: Restored | None = None
    source: Address | None = None
    """The line that `restored` is from."""
    deeper: list[tuple[str, int]] = []
    """The subgraphs' checkpoints to go on from."""
    is_replay: bool = False


class ThreadOpening:
    """Runs in the supervisor's turn. Nothing is written until everything has been checked."""

    def __init__(self, run: "Supervisor", journal: Journal) -> None:
        self.run, self.journal, self.request = run, journal, run.request
        self.address, self.reader = journal.address, journal.store.reader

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
            journal.parents, journal.rewind = above.parents | {above.address.ns: above.seq}, above.rewind
            if ":" in self.address.ns and above.line.tip:
                journal.origin = (above.address.ns, above.line.tip)
        found = self._find() if journal.store.is_local else (yield from run.blocking(self._find))
        journal.attach(found.line)
        if restored := found.restored:
            self._adopt(found, restored)
        if self.request.revision:
            return self._revise(found, self.request.revision)
        if self._is_new_turn(found):
            return self._begin_turn(found)
        return self._continue(found)

    def _take_thread(self) -> Generator[Any, Any, None]:
        run, owners = self.run, self.journal.store.owners
        answers: list[Exception | None] = []
        task = asyncio.current_task() if run.is_async else None
        claim = self.journal.claim = Claim(
            self.address.head,
            self.address.thread_id,
            run,
            partial(run.tell, answers.append),
            partial(_objection, run, task, threading.get_ident()),
            self.request.if_busy == "queue",
        )
        run.waits_for = "thread"
        owners.tell(owners.claim, claim)
        while not answers:
            yield from run.receive()
        if answers[0]:
            raise answers[0]

    def _find(self) -> _Found:
        head, entry = self.reader.head(self.address)
        tip = self.journal.store.tips.take(self.address.head, entry) if head else None
        found = _Found(Line(self.address, head, entry, tip))
        path = self._path(found)
        if path:
            thread_id = (self.request.revision and self.request.revision.from_thread) or self.address.thread_id
            found.source, found.deeper = Address(thread_id, path[0][0]), path[1:]
        is_tip = not path or (found.source and found.source.line, path[0][1]) == (self.address.line, head and head.seq)
        if head and tip is None:
            try:
                tip = found.line.tip = self.reader.position(self.address, head.seq)
            except SerializationError:
                if is_tip:  # Otherwise an older checkpoint is the way out, and starts a new base.
                    raise
        found.is_replay = bool(path) and not (is_tip and tip and self._goes_on_at(tip, found.deeper))
        position = tip if is_tip else self.reader.find(found.source, path[0][1])[1]  # type: ignore[arg-type, index]
        if position:
            source = found.source = found.source or self.address
            found.restored = restore(self.reader, source, position, self.run.topology.schema, self.run.options)
        return found

    def _path(self, found: _Found) -> list[tuple[str, int]]:
        """The checkpoints that this run and its subgraphs are asked to start from, if not their newest."""
        parent, head = self.run.parent_task, found.line.head
        if parent is None or (head.seq and head.caller == self.request.call_id):
            return [] if parent else self.request.checkpoints or []
        path = parent.memory.travel if parent.memory else []
        if path and _call_number(path[0][0]) == _call_number(self.address.ns):
            return path
        if head.seq and (rewind := self.journal.rewind) is not None:
            earlier = (p.record.seq for p in self.reader.history(self.address) if p.record.parents[""] < rewind)
            if (seq := next(earlier, None)) is None:
                found.line.tip, self._starts_empty = None, True
            return [(self.address.ns, seq)] if seq else []
        return []

    _starts_empty = False

    def _goes_on_at(self, tip: Position, deeper: list[tuple[str, int]]) -> bool:
        """Whether naming the newest checkpoint continues it. Otherwise that replays its step afresh."""
        for ns, seq in deeper:
            found = self.reader.find(Address(self.address.thread_id, ns))
            if not found or found[0].seq != seq:
                return False
            tip = found[1]
        is_fresh = tip.record.source in ("update", "fork") and not self.run.parent_task
        return self.request.answers is not None or is_fresh

    def _adopt(self, found: _Found, restored: Restored) -> None:
        journal, record = self.journal, restored.position.record
        is_own = found.source is not None and found.source.line == self.address.line
        journal.parent = record.seq if is_own else 0
        journal.notes, journal.orphans = restored.position.notes, restored.orphans
        self.run.written = journal.notes.get("written", self.run.written)
        if not self.run.parent_task:
            journal.parents = record.parents if is_own else {}
            if record.origin and is_own:
                journal.origin = (record.origin[0], self.reader.position(self._above(record), record.origin[1]))
            if record.seq != found.line.head.seq or found.is_replay:
                journal.rewind = record.seq
            elif record.parent != record.seq - 1:
                journal.rewind = record.parent
        if plan := journal.notes.get("plan"):
            self.run.planning().restore(plan)

    def _above(self, record: Any) -> Address:
        return Address(self.address.thread_id, record.origin[0])

    def _is_new_turn(self, found: _Found) -> bool:
        if parent := self.run.parent_task:
            is_travelling = bool(parent.memory and parent.memory.travel) and found.is_replay
            return not is_travelling and (not found.restored or found.line.head.caller != self.request.call_id)
        return self.request.input is not None and type(self.request.input) is not Command

    def _begin_turn(self, found: _Found) -> Sequence[Done]:
        run, journal = self.run, self.journal
        if (restored := found.restored) and not self._starts_empty:
            restored.amend(run.topology.schema)
            restored.next = restored.held = ()
            frame = restored.frame(run.topology, self.address.thread_id)
            done = begin_turn(run, frame.values, frame.step + 1, frame.arrivals)
        else:
            done = begin_turn(run, {}, -1, {})
        run.written = {} if self.request.hands_back else None
        found.line.head.caller, journal.input = self.request.call_id, run.frame
        journal.note(written=None, handed_up=None, metadata=self._metadata())
        return done

    def _metadata(self) -> dict[str, Any] | None:
        given = self.request.config.get("metadata") or {}
        plain = {key: value for key, value in given.items() if type(value) in (str, int, float, bool)}
        return {key: value for key, value in plain.items() if not key.startswith("langgraph_")} or None

    def _continue(self, found: _Found) -> Sequence[Done]:
        run, journal, head = self.run, self.journal, found.line.head
        command = self.request.input if type(self.request.input) is Command and not run.parent_task else None
        orders = _result_of(run, command) if command else Result()
        if (restored := found.restored) is None:
            if not (orders.writes or orders.goto):
                raise EmptyInputError(f"thread {self.address.thread_id!r} is empty, so it cannot be continued.")
            run.frame = Frame(run.topology.schema.started({}), {}, (), -1)
            return (Done(START, replace(orders, follow_edges=False)),)
        answered = self._answer(found, restored)
        if found.is_replay:
            restored.memories = self._travelling(found, restored)
        if orders.writes or orders.goto:
            answered.append(self._amend(restored, orders))
        stored = replace(restored)
        restored.amend(run.topology.schema)
        run.frame, run.memories = restored.frame(run.topology, self.address.thread_id), restored.memories
        run.handed_up = [Command(**each) for each in journal.notes.get("handed_up", ())]
        if found.is_replay:
            head.caller, run.frame = self.request.call_id, replace(run.frame, step=run.frame.step + 1)
            journal.note(metadata=self._metadata())
            ran = [Done(name, Result()) for name in restored.ran]
            journal.record(replace(run.frame, values=stored.values, next=stored.next), ran, "fork", "running")
            answered = list(restored.memories)
        run.is_gated = self._is_still_gated(found)
        if (run.frame.next or answered) and not run.is_gated:
            for index in answered:
                journal.remember(index, restored.memories[index])
            head.questions, head.recoveries = [], head.recoveries + 1 if self.request.is_recovery else 0
            journal.mark("running" if run.frame.next else "done", at_once=self.request.is_recovery)
        first = run.frame.next[0] if run.frame.next else None
        return (Done(START, Result((first.arg,))),) if type(first) is Send and first.node == START else ()

    def _is_still_gated(self, found: _Found) -> bool:
        """A subgraph had stopped at a gate when the process died, and recovering must not open it."""
        head = found.line.head
        return self.request.is_recovery and head.status == "paused" and not head.questions

    def _answer(self, found: _Found, restored: Restored) -> list[int]:
        """Give each answer to the task that asked. Returns the indexes of those tasks."""
        answers = self.request.answers or {}
        if answers and found.is_replay:
            raise ResumeError(
                "the checkpoint is not the thread's newest, so its questions are no longer open.\n"
                "Replay it with invoke(None, config), then answer what it asks."
            )
        if closed := answers.keys() - found.line.head.questions:
            raise ResumeError(f"the question {min(closed)!r} was answered while this answer waited its turn.")
        answered = []
        for index, memory in restored.memories.items() if answers else ():
            if own := {each.id: answers[each.id] for each in memory.interrupts if each.id in answers}:
                memory.answers = memory.answers | own
                answered.append(index)
        return answered

    def _amend(self, restored: Restored, orders: Result) -> int:
        memory = restored.memories.setdefault(AMENDMENT, Memory())
        earlier = memory.result or Result()
        targets = resolve(self.run.topology, START, orders.goto)
        known = (*restored.next, *earlier.goto)
        added = [each for each in targets if type(each) is Send or each not in known]
        memory.result = Result((*earlier.writes, *orders.writes), (*earlier.goto, *added))
        return AMENDMENT

    def _travelling(self, found: _Found, restored: Restored) -> dict[int, Memory]:
        """A replay forgets its step, unless it is a subgraph's: then the siblings keep their results."""
        if not found.deeper or not found.source:
            return {}
        kept = {index: Memory(each.result) for index, each in restored.memories.items() if each.result}
        parts, record = found.deeper[0][0].split("|"), restored.position.record
        wanted = parts[-2] if parts[-1].isdigit() else parts[-1]
        for index, target in enumerate(restored.next):
            old_id = task_id(found.source.line, record.seq, record.step, index)
            if wanted.endswith(":" + old_id) or wanted == namespace_part(name_of_target(target)):
                return kept | {index: Memory(travel=found.deeper)}
        raise CheckpointNotFoundError(f"no task of checkpoint {record.seq} ran the subgraph {wanted!r}.")

    def _revise(self, found: _Found, revision: Revision) -> Sequence[Done]:
        run, schema, restored = self.run, self.run.topology.schema, found.restored
        if revision.from_thread and found.line.head.seq:
            raise InvalidUpdateError(f"thread {self.address.thread_id!r} exists.\nFork into a new thread id.")
        self.journal.note(metadata=self._metadata())
        result = _result_of(run, revision.values)
        if restored is None:
            run.frame = Frame(schema.started({}), {}, (), -1)
            return (Done(self._acting_node(revision, ()), result),)
        restored.amend(schema)
        if revision.is_fork or revision.as_node == COPY:
            return self._fork(restored, revision, result)
        open_names = [name_of_target(target) for target in restored.next]
        name, finished = self._acting_node(revision, restored.ran), restored.finished()
        restored.next = ()
        run.frame = restored.frame(run.topology, self.address.thread_id)
        if name == END:
            run.frame = replace(run.frame, held=())
            return [*(Done(each.name, Result(each.result.writes, follow_edges=False)) for each in finished),
                    Done(START, replace(result, follow_edges=False))]  # fmt: skip
        # Standing in for one task of the open step must not lose what its siblings have done.
        siblings = [each for each in finished if each.name != name] if name in open_names else []
        return [*siblings, Done(name, result)]

    def _fork(self, restored: Restored, revision: Revision, result: Result) -> Sequence[Done]:
        run, schema = self.run, self.run.topology.schema
        if revision.continue_at is not None:
            restored.next, restored.held = tuple(resolve(run.topology, START, revision.continue_at)), ()
        for update in result.writes:
            whole = {key: each for key, each in update.items() if revision.is_fork}
            rest = {key: each for key, each in update.items() if key not in whole}
            values = {key: value for key, value in restored.values.items() if key not in whole}
            restored.values = schema.reduce(values, [(START, whole | rest)], restored.step, expire=False)
        run.frame = replace(restored.frame(run.topology, self.address.thread_id), step=restored.step + 1)
        ran = [Done(name, Result()) for name in restored.ran]
        self.journal.record(run.frame, ran, "fork", "paused" if run.frame.next else "done")
        return ()

    def _acting_node(self, revision: Revision, ran: Sequence[str]) -> str:
        nodes = self.run.topology.nodes
        if (name := revision.as_node) is None:
            if len(ran) > 1:
                raise InvalidUpdateError(
                    f"the last step ran {', '.join(map(repr, ran))}, so it is not clear whose update this is.\n"
                    "Say which with as_node=."
                )
            name = ran[0] if ran else START
            name = next(iter(nodes)) if len(nodes) == 1 else name
        if name not in nodes and name not in (START, END):
            raise InvalidUpdateError(f"as_node={name!r} is no node. {nearest(name, nodes)}")
        return name


def _call_number(ns: str) -> str:
    last = ns.rpartition("|")[2]
    return last if last.isdigit() else ""


def _objection(run: "Supervisor", task: Any, thread: int, holder: "Supervisor") -> Exception | None:
    """Why `run` would wait for `holder` for ever."""
    thread_id = run.request.thread_id
    if any(each.run is holder for each in run.callers()):
        return DeadlockError(
            f"a node of thread {thread_id!r} called a graph on that same thread, which its own run holds.\n"
            "Pass the node's config on, to make it a subgraph, or use another thread id."
        )
    if holder.is_driven_by(task, thread):
        return DeadlockError(
            f"thread {thread_id!r} is held by a stream, or an event loop, that this call would block.\n"
            "Finish or close the stream first; in a coroutine, use ainvoke."
        )
    return None

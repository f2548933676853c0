"""One run's writes to its line: what is recorded, and when the run must wait for it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from actorgraph.actors.attempt import Task
from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.inheritance import Inheritance
from actorgraph.actors.owners import Claim
from actorgraph.actors.restoring import Restored
from actorgraph.engine.barrier import Finished, Frame
from actorgraph.errors import RunCancelledError, SerializationError
from actorgraph.graph.topology import Topology
from actorgraph.state.channels import Values
from actorgraph.state.layouts import forget_stale
from actorgraph.state.sameness import same
from actorgraph.store.checkpointer import Batch
from actorgraph.store.line import Line
from actorgraph.store.reading import Position
from actorgraph.store.records import CONFIG_IDS, Address, Given, Source, Status, digest
from actorgraph.store.tasks import Memory, pack_memory

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

MAX_LAG = 8
"""How many commits `durability="async"` may run ahead of the disk."""

_outlines: WeakKeyDictionary[Topology, tuple[bytes, dict[str, Any], dict[str, Any]]] = WeakKeyDictionary()


class Cause(Struct):
    """What led to a checkpoint."""

    source: Source
    ran: list[str] = []
    is_directed: bool = False
    settled: list[int] = []


class Journal:
    """Used in its run's turn, but for `secure`, which workers call: hence the lock."""

    def __init__(self, run: "Supervisor", store: CheckpointActor, address: Address) -> None:
        self._run, self.store, self.address = run, store, address
        self._lock = threading.RLock()
        self._is_deferred = run.request.durability == "exit"
        self.lag = MAX_LAG if run.request.durability == "async" else 0
        self.claim: Claim | None = run.request.claim
        self.line: Line = None  # type: ignore[assignment]
        self.parent = 0
        """The checkpoint that the next one follows."""
        self.notes: dict[str, Any] = {}
        self.orphans: Values = {}
        self.parents: dict[str, int] = {}
        self.origin: tuple[str, Position] | None = None
        self.thread_floor = 1
        """For a subgraph, the oldest checkpoint that retention has left of the outermost graph."""
        self.input: Frame | None = None
        """The checkpoint before an input, which is kept only once the input has proved valid."""
        self.inherited: Inheritance | None = None
        self.is_touched = False
        """Whether the run has changed the thread at all."""
        self.in_flight = 0
        self.error: BaseException | None = None
        """Once set, nothing more is written, and the stored thread stays as a crash would leave it."""
        self._unwritten: tuple[Frame, Cause] | None = None
        self._unsaved: dict[int, Memory] = {}
        self._stored_up_to = 0
        self._topology: Topology | None = None

    def attach(self, line: Line) -> None:
        self.line, self._stored_up_to = line, line.head.seq
        request, run = self._run.request, self._run
        names = [name for name in request.config.get("configurable", ()) if name not in CONFIG_IDS]
        if not request.revision and not self.address.ns:
            has_context, has_planner = request.context is not None, request.planner is not None
            gates = list(request.interrupt_before), list(request.interrupt_after)
            line.head.given = Given(request.recursion_limit, names, has_context, has_planner, run.name, *gates)

    @property
    def seq(self) -> int:
        """The number that the run's current frame has, or will have once it is written."""
        return self.line.head.seq + (self._unwritten is not None)

    def note(self, **notes: Any) -> None:
        """Keep things beside the state, from the next checkpoint on. None removes one."""
        if not all(same(self.notes.get(name), value) for name, value in notes.items()):
            self.notes = {name: value for name, value in (self.notes | notes).items() if value is not None}

    def note_metadata(self) -> None:
        """Keep the plain values of the call's `metadata`."""
        given = self._run.request.config.get("metadata") or {}
        plain = {key: value for key, value in given.items() if type(value) in (str, int, float, bool)}
        self.note(metadata={key: value for key, value in plain.items() if not key.startswith("langgraph_")} or None)

    def remember_all(self, memories: dict[int, Memory]) -> None:
        """Record every one of these tasks or, if one cannot be stored, none."""
        for memory in memories.values():
            pack_memory(memory, self.line.tip.values if self.line.tip else {}, self._run.topology.schema.untracked)
        for index, memory in memories.items():
            self.remember(index, memory)

    def remember(self, index: int, memory: Memory) -> None:
        """Record a task of the open step. Raises if one of its values cannot be stored."""
        with self._lock:
            self.is_touched, memory.version = True, self._run.options.version
            if self._is_deferred:
                self._unsaved[index] = memory
            else:
                self._put(index, memory)

    def _put(self, index: int, memory: Memory) -> None:
        assert self.line.tip, "a step is open only after a checkpoint"
        self.annotate(self.line.tip, index, memory)

    def annotate(self, position: Position, index: int, memory: Memory) -> None:
        """Put a task's record, after any checkpoint, in the next commit."""
        memory.version = self._run.options.version
        self.line.put_task(position, index, memory, self._run.topology.schema.untracked)

    def record(self, frame: Frame, done: Sequence[Finished], source: Source, status: Status) -> None:
        """Add a checkpoint, and commit it unless the run's durability defers that."""
        ran, is_directed = {}, len(done) > 1
        for task in done:
            ran[task.name], is_directed = True, is_directed or task.result.is_directed
        self._record(frame, Cause(source, list(ran), is_directed), status)

    def fork(self, frame: Frame, origin: Restored, status: Status) -> None:
        """Add the first checkpoint of a new timeline."""
        self.note_metadata()
        record = origin.position.record
        settled = [index for index in record.settled if index in origin.memories]
        self._record(frame, Cause("fork", list(origin.ran), record.is_directed, settled), status)

    def _record(self, frame: Frame, cause: Cause, status: Status) -> None:
        with self._lock:
            try:
                if self._is_deferred:
                    self.input, self._unwritten, self._unsaved = None, (frame, cause), {}
                else:
                    self._append_with_input(frame, cause)
                self.line.head.questions = []
                self.mark(status)
            except SerializationError:
                raise  # Nothing was added.
            except BaseException as error:
                self.error = self.error or error
                raise

    def _append_with_input(self, frame: Frame, cause: Cause) -> None:
        if not self.input:
            self._append(frame, cause)
            return
        seq, tip, parent = self.line.head.seq, self.line.tip, self.parent
        try:
            self.keep_input()
            self._append(frame, cause)
        except BaseException:
            self.line.discard(seq, tip)
            self.parent, self._topology = parent, None
            raise

    def keep_input(self) -> None:
        frame, self.input = self.input, None
        if frame:
            self._append(frame, Cause("input"))

    def _append(self, frame: Frame, cause: Cause) -> None:
        topology = self._run.topology
        if topology is not self._topology:
            self._note_structure(topology)
        values, untracked = frame.values, topology.schema.untracked
        if untracked or self.orphans:
            values = {key: value for key, value in (self.orphans | values).items() if key not in untracked}
        record = self.line.blank(self.parent, frame.step, cause.source)
        record.ran, record.is_directed = cause.ran, cause.is_directed
        record.held, record.waited, record.parents = list(frame.held), list(frame.waited), self.parents
        if frame.arrivals:
            record.arrivals = [([*j.sources], j.target, sorted(seen)) for j, seen in frame.arrivals.items()]
        heirs = dict(self.inherited.heirs(frame)) if self.inherited else {}
        if heirs or cause.settled:
            record.settled = cause.settled or [index for index, memory in heirs.items() if memory.result]
        origin: Values = {}
        if self.origin:
            record.origin, origin = (self.origin[0], self.origin[1].record.seq), self.origin[1].values
        position = self.line.append(record, values, self.notes, frame.next, origin, untracked)
        self.parent = record.seq
        for index, memory in heirs.items():
            self.annotate(position, index, memory)

    def _note_structure(self, topology: Topology) -> None:
        if topology not in _outlines:
            first, now = topology.first_outline or topology.outline, topology.outline
            edits = {name: now.get(name) for name in (*first, *now) if first.get(name) != now.get(name)}
            _outlines[topology] = (b"g" + digest(repr(first), 16), first, edits)
        key, first, edits = _outlines[topology]
        if key not in self.store.outlines:
            self.line.put(key, first)
        options = self._run.options
        before, after = list(options.interrupt_before) or None, list(options.interrupt_after) or None
        self.note(graph=key, edits=edits or None, version=options.version, pause_before=before, pause_after=after)
        self._topology = topology

    def mark(self, status: Status, *, at_once: bool = False) -> None:
        """Set the thread's status, and commit all that has gathered unless that is deferred."""
        self.is_touched, self.line.head.status, self.line.head.error = True, status, ""
        if at_once or not self._is_deferred or status != "running":
            self._commit(with_head=True)

    def flush(self) -> None:
        """Commit the task records that have gathered, without waiting."""
        if self.line and self.line.has_changes:
            self._commit(with_head=False)

    def _commit(self, *, with_head: bool) -> None:
        run = self._run
        # A run that must stay able to stop, or that shares its thread, does not lend it to the store.
        may_block = not (run.is_async or self.lag or run.parent_task or run.request.deadline or run.error)
        with self._lock:
            if with_head and may_block and self.store.is_local:
                if batch := self._sealed(with_head):
                    self.in_flight += 1
                    self.store.commit_here(batch, partial(self._reply, self.line.head.seq))
            elif self._send(with_head, self._reply):
                self.in_flight += 1

    def _send(self, with_head: bool, reply: Callable[[int, BaseException | None], object]) -> bool:
        """Hand all that has gathered to the store. If that fails, the run hears of it when it next waits."""
        if batch := self._sealed(with_head):
            # Should a Ctrl-C lose a new head here, the guard of the next batch refuses that one too.
            self.store.commit(batch, partial(reply, self.line.head.seq))
        return batch is not None

    def _sealed(self, with_head: bool) -> Batch | None:
        try:
            return None if self.error else self._take(with_head)
        except BaseException as error:
            self.error = self.error or error  # A later head could name records that were never sent.
            if not isinstance(error, Exception):
                raise
        return None

    def _take(self, with_head: bool) -> Batch:
        if self._is_deferred:
            unwritten, self._unwritten = self._unwritten, None
            if unwritten:
                self._append(*unwritten)
            while self._unsaved:
                self._put(*self._unsaved.popitem())
        if with_head and ":" not in self.address.ns:
            if policy := self._run.options.retention:
                self.line.prune(policy, self.store.reader, self._stored_up_to)
            elif self.thread_floor > 1:
                self.line.prune_with_parent(self.thread_floor, self.store.reader, self._stored_up_to)
        return self.line.take(with_head=with_head)

    def _reply(self, seq: int, error: BaseException | None) -> None:
        self._acknowledge(seq, error)
        self._run.tell(self._committed, None)

    def _acknowledge(self, seq: int, error: BaseException | None) -> None:
        self.error = self.error or error
        if not self.error:
            self._stored_up_to = seq
            if "graph" in self.notes and self._topology:
                self.store.outlines.add(_outlines[self._topology][0])

    def _committed(self, _: None) -> None:
        with self._lock:
            self.in_flight -= 1

    def secure(self, task: Task | None = None) -> None:
        """Block until the open step, with `task`'s memory, is on disk, whatever the durability."""
        done: Future[None] = Future()

        def reply(_: int, error: BaseException | None) -> None:
            # Noted on the store's thread, in order: the batches behind a failed one are refused as stale.
            self.error = self.error or error
            done.set_result(None)

        with self._lock:
            if task and not (task.is_open and self._run.status == "running"):
                return  # The step is over, and its number may now be another's.
            if task:
                self.remember(task.index, task.remembered())
            is_sent = self._send(True, reply)
        if is_sent:
            done.result()
        if self.error:
            raise self.error

    @property
    def is_secure(self) -> bool:
        return not (self._is_deferred or self.lag)

    def end(self, status: Status, questions: Iterable[str], error: str) -> None:
        """Commit the status that a run stopped with in mid-step."""
        with self._lock:
            head = self.line.head
            head.status, head.questions, head.error = status, list(questions), error
            self._commit(with_head=True)

    def abandon(self) -> None:
        """Write no more after what has gathered: the line may soon be another run's. Safe on any thread."""
        with self._lock:
            if not self.error:
                self.flush()
                self.error = RunCancelledError("the node that called this subgraph was cancelled or timed out.")
                self.store.fence()

    def release(self) -> None:
        """Give the thread up, once all that was sent has been committed or refused."""
        if self.in_flight or self.error:
            self.store.tell(self.store.after_commit, self._release)
        else:
            self._release()

    def _release(self) -> None:
        line = self.line
        if line and line.tip and not self.error and not line.has_changes and ":" not in self.address.ns:
            line.tip.layouts = self._run.layouts
            forget_stale(line.tip.layouts, line.tip.values)
            self.store.tips.keep(self.address.head, line.entry, line.tip)
        if self.claim:
            self.store.owners.tell(self.store.owners.release, self.claim)

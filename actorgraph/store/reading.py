"""Reads threads back from a saver. Blocks; needs no graph and, when lenient, none of the program's classes."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import Struct

from actorgraph.commands import START, Send
from actorgraph.errors import CheckpointNotFoundError, CorruptStoreError
from actorgraph.graph.topology import with_gates
from actorgraph.state.channels import Values
from actorgraph.state.layouts import Layouts
from actorgraph.store.changes import Patch, Rebuilder
from actorgraph.store.records import HEADS, Address, Checkpoint, Head, Status, TaskRecord, damaged, unseal
from actorgraph.store.tasks import Memory, unpack_memory, unpack_targets

Entries = list[tuple[bytes, bytes]]
_PAGE = 256
_MISFITS = (KeyError, TypeError, AttributeError, IndexError)
"""What applying a change to the wrong value raises."""
_NOTE_TYPES = {"graph": bytes, "version": int, "edits": dict, "metadata": dict, "written": dict}
_NOTE_TYPES |= {"handed_up": list, "pause_before": list, "pause_after": list, "last_ran": list}


class Position(Struct):
    """A checkpoint, rebuilt."""

    record: Checkpoint
    values: Values
    notes: dict[str, Any]
    rebuild_bytes: int = 0
    """How much rebuilding it reads."""
    base_bytes: int = 0
    """How much a base of it took, when that was last measured."""
    origin: Values = {}
    """The values at `record.origin`."""
    step_entries: Entries | None = None
    """Those of the tasks after it and of the next checkpoint, where they were read along with it."""
    layouts: Layouts = {}
    """What is known of its lists, while it is kept in memory."""


class ThreadInfo(NamedTuple):
    thread_id: str
    status: Status
    """"running" also for a thread whose process died; "paused" at a gate or on questions."""
    updated_at: datetime
    questions: tuple[str, ...]
    error: str | None


def thread_id_of(head: Head) -> str:
    try:
        return head.thread_id.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise damaged(f"the thread id {head.thread_id[:40]!r} is not text") from None


def info_of(head: Head) -> ThreadInfo:
    updated = datetime.fromtimestamp(head.updated, UTC)
    return ThreadInfo(thread_id_of(head), head.status, updated, tuple(head.questions), head.error or None)


def _unseal_checkpoint(key: bytes, entry: bytes | None) -> Checkpoint:
    record = unseal(key, entry, Checkpoint)
    if record.seq != int.from_bytes(key[-6:]) or record.parent >= record.seq:
        raise damaged(f"record {key.hex()} is out of its place")
    return record


def _valid_notes(notes: dict[str, Any]) -> dict[str, Any]:
    for name, kind in _NOTE_TYPES.items():
        if name in notes and not isinstance(notes[name], kind):
            raise TypeError(f"the note {name!r} is no {kind.__name__}")
    if not 0 < len(notes["graph"]) <= 128:
        raise KeyError("graph")
    return notes


class StoreReader:
    """`saver` has plain `get` and `scan` methods."""

    def __init__(self, saver: Any, *, lenient: bool = False) -> None:
        self.saver, self.lenient = saver, lenient

    def entries(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        while page := self.saver.scan(start, stop, _PAGE):
            yield from page
            if len(page) < _PAGE:
                return
            start = page[-1][0] + b"\0"

    def heads(self) -> Iterator[Head]:
        """The head of every thread."""
        return (unseal(key, entry, Head) for key, entry in self.entries(HEADS, b"i"))

    def head(self, address: Address) -> tuple[Head | None, bytes | None]:
        """A line's head, and its bytes for a guard."""
        [entry] = self.saver.get([address.head])
        if entry is None:
            return None, None
        head = unseal(address.head, entry, Head)
        if head.floor > head.seq:
            raise damaged(f"thread {address.thread_id!r} ends before it begins")
        return head, entry

    def record(self, address: Address, seq: int) -> Checkpoint:
        key = address.checkpoint(seq)
        return _unseal_checkpoint(key, self.saver.get([key])[0])

    def position(self, address: Address, seq: int) -> Position:
        """Rebuild one checkpoint. That reads a few times the size of its state, whatever the line's age."""
        return self._rebuild(address, self.record(address, seq).base, seq, seq)[0]

    def find(self, address: Address, seq: int | None = None) -> tuple[Head, Position] | None:
        """A checkpoint, by default the newest; None if the line is empty. Safe beside a run that prunes."""
        while True:
            head, entry = self.head(address)
            if seq is not None and not (head and head.floor <= seq <= head.seq):
                raise CheckpointNotFoundError(
                    f"thread {address.thread_id!r} has no checkpoint {seq}: it never had, or retention has "
                    "dropped it.\nget_state_history() lists those that it has."
                )
            try:
                return (head, self.position(address, seq or head.seq)) if head else None
            except CorruptStoreError:
                if self.head(address)[1] == entry:
                    raise

    def named(self, address: Address, seq: int) -> Position:
        """The checkpoint that a caller names. Raises if the line has none such."""
        found = self.find(address, seq)
        assert found is not None
        return found[1]

    def records(self, address: Address) -> Iterator[Checkpoint]:
        """A line's records, newest first, without rebuilding their values."""
        head, _ = self.head(address)
        return (self.record(address, seq) for seq in (range(head.seq, head.floor - 1, -1) if head else ()))

    def _step(self, address: Address, seq: int, known: Entries | None = None) -> tuple[dict[int, TaskRecord], Any]:
        """By index, the tasks after a checkpoint; and the entry of the next checkpoint, which they may refer to."""
        found = dict(self.entries(address.task(seq, 0), address.task(seq + 1, 0)) if known is None else known)
        following = found.pop(address.checkpoint(seq + 1), None)
        return {int.from_bytes(key[-4:]): unseal(key, entry, TaskRecord) for key, entry in found.items()}, following

    def unanswered(self, address: Address, seq: int) -> set[str]:
        """The ids of the questions that the step after a checkpoint left open."""
        tasks = self._step(address, seq)[0].values()
        return {id for task in tasks if task.result is None for id, _ in task.interrupts if id not in task.answers}

    def has_subgraphs(self, address: Address) -> bool:
        """Whether any subgraph that a thread's own line called has a line."""
        return bool(self.saver.scan(address.subgraphs(0), address.line + b"t", 1))

    def history(self, address: Address, before: int | None = None) -> Iterator[Position]:
        """A line's checkpoints, newest first."""
        head, _ = self.head(address)
        last = 0 if head is None else head.seq if before is None else min(head.seq, before - 1)
        page = 8
        while head and last >= head.floor:
            try:
                base = self.record(address, last).base
                first = max(base, head.floor, last - page + 1)
                positions = self._rebuild(address, base, first, last)
                self._add_steps(address, positions)
            except CorruptStoreError:
                now, _ = self.head(address)
                if now and now.floor == head.floor:
                    raise
                head = now  # Retention or a deletion took them meanwhile.
            else:
                yield from reversed(positions)
                last, page = first - 1, min(page * 4, 1024)

    def _add_steps(self, address: Address, positions: list[Position]) -> None:
        """One read for a page of narrow steps. Wide ones are left to be read if they are asked for."""
        first, limit = positions[0].record.seq, 4 * len(positions)
        start = address.checkpoint(first)
        entries = self.saver.scan(start, address.task(first + len(positions), 0), limit)
        if len(entries) < limit:
            keys = [key for key, _ in entries]
            bounds = [bisect_left(keys, address.task(first + offset, 0)) for offset in range(len(positions) + 1)]
            for position, (low, high) in zip(positions, pairwise(bounds), strict=True):
                position.step_entries = entries[low:high]

    def _rebuild(self, address: Address, base: int, first: int, last: int) -> list[Position]:
        """Checkpoints `first` to `last`, which all rest on `base`."""
        if not 0 < base <= first:
            raise damaged(f"checkpoint {last} of thread {address.thread_id!r} rests on a later one")
        rebuilder, positions = Rebuilder(lenient=self.lenient), []
        values: Values = {}
        notes: dict[str, Any] = {}
        rebuild_bytes = base_bytes = 0
        origins: dict[tuple[str, int] | None, Values] = {None: {}}
        for record, length in self._records(address, base, last):
            if record.origin not in origins and (record.seq == base or record.seq >= first):
                origins[record.origin] = self._origin(address, record)
            if record.seq == base:
                values, base_bytes = origins[record.origin], length
            try:
                if record.values.changed or record.values.removed:
                    values = rebuilder.patched(values, record.values)
                if record.notes or not notes:
                    notes = _valid_notes(rebuilder.patched(notes, record.notes or Patch({})))
            except _MISFITS as error:
                raise damaged(f"checkpoint {record.seq} does not fit the one before it ({error!r})") from None
            rebuild_bytes += length
            if record.seq >= first:
                positions.append(Position(record, values, notes, rebuild_bytes, base_bytes, origins[record.origin]))
                rebuilder.release()
        return positions

    def _records(self, address: Address, first: int, last: int) -> Iterator[tuple[Checkpoint, int]]:
        for start in range(first, last + 1, _PAGE):
            keys = [address.checkpoint(seq) for seq in range(start, min(start + _PAGE, last + 1))]
            for key, entry in zip(keys, self.saver.get(keys), strict=True):
                yield _unseal_checkpoint(key, entry), len(entry)

    def _origin(self, address: Address, record: Checkpoint) -> Values:
        ns, seq = record.origin or ("", 0)
        if len(ns) >= len(address.ns):
            raise damaged(f"checkpoint {record.seq} rests on a graph that does not enclose it")
        return self.position(Address(address.thread_id, ns), seq).values

    def next_of(self, position: Position) -> tuple[str | Send, ...]:
        """The tasks that follow a checkpoint."""
        stored: Any = position.record.next
        if tuple not in map(type, stored):
            return tuple(stored)
        is_input = not isinstance(stored[0], str) and stored[0][0] == START
        seen = position.origin if is_input and position.record.origin else position.values
        try:
            return unpack_targets(stored, seen, Rebuilder(lenient=self.lenient))
        except _MISFITS as error:
            raise damaged(f"a task of checkpoint {position.record.seq} does not fit it ({error!r})") from None

    def memories(self, address: Address, position: Position) -> dict[int, Memory]:
        """By task index, what is remembered of the step that follows a checkpoint."""
        seq = position.record.seq
        tasks, following = self._step(address, seq, position.step_entries)
        if not tasks:
            return {}

        def step_changes() -> Patch:
            return _unseal_checkpoint(address.checkpoint(seq + 1), following).values

        rebuilder = Rebuilder(lenient=self.lenient)
        try:
            return {at: unpack_memory(task, position.values, step_changes, rebuilder) for at, task in tasks.items()}
        except _MISFITS as error:
            raise damaged(f"a task of checkpoint {seq} does not fit it ({error!r})") from None

    def outline(self, position: Position) -> dict[str, Any]:
        """The structure that a checkpoint ran on, in the form of `Topology.outline`."""
        key, edits = position.notes["graph"], position.notes.get("edits", {})
        outline = unseal(key, self.saver.get([key])[0], dict) | edits
        nodes = {name: node for name, node in outline.items() if node is not None}
        return with_gates(nodes, position.notes.get("pause_before", []), position.notes.get("pause_after", []))

    def submitted(self, address: Address) -> dict[bytes, Any]:
        """By key, the tasks that wait for the thread's planner, oldest first."""
        rebuilder = Rebuilder(lenient=self.lenient)
        entries = self.entries(address.inbox, address.inbox + b"\xff")
        return {key: rebuilder.decode(unseal(key, entry, list)[0], "a task") for key, entry in entries}

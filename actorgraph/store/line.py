"""Makes the batches that extend one line of checkpoints. It reads the store only to prune."""

import time
from typing import Any

from msgspec import msgpack

from actorgraph.commands import START, Send
from actorgraph.graph.policies import RetentionPolicy
from actorgraph.state.channels import Values
from actorgraph.store.changes import Change, Patch, patch
from actorgraph.store.checkpointer import Batch
from actorgraph.store.reading import Position, StoreReader
from actorgraph.store.records import Address, Checkpoint, Head, Source, seal
from actorgraph.store.sharing import LastTask
from actorgraph.store.tasks import Memory, pack_memory, pack_targets

_SLACK = 1024
_MAX_REBUILD = 4
"""A new base is written once rebuilding would read this many times the state's size, plus `_SLACK` bytes."""


class Line:
    """The writer's end of a line. Changes gather until `take` makes one guarded batch of them."""

    __slots__ = ("_batch", "_entry", "_last_task", "address", "head", "tip")

    def __init__(self, address: Address, head: Head | None, entry: bytes | None, tip: Position | None) -> None:
        self.address = address
        self.head = head or Head(address.thread_id.encode("utf-8", "surrogatepass"), 0, "running", 0.0)
        self.tip = tip
        """The newest checkpoint, which the next is a difference from; None if it is not at hand."""
        self._entry = entry
        self._batch = Batch()
        self._last_task: LastTask | None = None
        """Set while a finished task's record is the last of the batch."""

    @property
    def entry(self) -> bytes | None:
        """The head's bytes, once every batch taken so far is committed."""
        return self._entry

    @property
    def has_changes(self) -> bool:
        return bool(self._batch.puts)

    def put(self, key: bytes, record: Any) -> None:
        self._batch.puts.append(seal(key, record))
        self._last_task = None

    def put_task(self, position: Position, index: int, memory: Memory, untracked: frozenset[str]) -> None:
        """Add the record of a task of the step after `position`."""
        key, record = self.address.task(position.record.seq, index), pack_memory(memory, position.values, untracked)
        self.put(key, record)
        if position is self.tip and memory.result and record.result and len(memory.result.writes) == 1:
            self._last_task = LastTask(key, record, record.result, memory.result.writes[0])

    def delete(self, key: bytes) -> None:
        self._batch.deletes.append((key, key + b"\0"))

    def blank(self, parent: int, step: int, source: Source) -> Checkpoint:
        """The next checkpoint, with no values or tasks yet."""
        seq = self.head.seq + 1
        return Checkpoint(seq, seq, parent, step, source, time.time(), Patch({}), [])

    def append(
        self,
        record: Checkpoint,
        values: Values,
        notes: dict[str, Any],
        next: tuple[str | Send, ...],
        origin: Values,
        untracked: frozenset[str],
    ) -> Position:
        """Fill in a `blank` and add it. If a value cannot be stored, this raises and nothing is added."""
        tip = self.tip
        is_input = bool(next) and type(next[0]) is Send and next[0].node == START
        record.next = pack_targets(next, origin if is_input and record.origin else values, untracked)
        position, task_entry = Position(record, values, notes, origin=origin), None
        # A subgraph's first state is mostly its parent's, and nothing like the empty one before its input.
        if tip is None or (record.origin and tip.record.source == "input" and tip.record.seq == 1):
            _make_base(position)
        elif not _makes_better_base(position, tip):
            known, task_entry = self._last_task.shared_with(tip.values, values) if self._last_task else ({}, None)
            _make_difference(position, tip, known)
        entry = seal(self.address.checkpoint(record.seq), record)
        position.rebuild_bytes += len(entry[1])
        position.base_bytes = len(entry[1]) if record.base == record.seq else position.base_bytes
        if task_entry:
            self._batch.puts[-1] = task_entry
        self._batch.puts.append(entry)
        self.head.seq, self.head.recoveries, self.tip, self._last_task = record.seq, 0, position, None
        return position

    def prune(self, policy: RetentionPolicy, reader: StoreReader, stored_up_to: int) -> None:
        """Hide the checkpoints that `policy` drops, and delete those that no kept one rests on."""
        head, address = self.head, self.address
        floor = max(head.floor, head.seq - policy.keep_last + 1) if policy.keep_last else head.floor
        if (age := policy.max_seconds) is not None:
            oldest = time.time() - age
            while floor <= min(stored_up_to, head.seq - 1) and reader.record(address, floor).created < oldest:
                floor += 1
        self._raise_floor(floor, reader, stored_up_to)

    def prune_with_parent(self, parent_floor: int, reader: StoreReader, stored_up_to: int) -> None:
        """For a subgraph with its own history: keep what a run from any checkpoint of the thread starts from."""
        floor = self.head.floor
        while floor < stored_up_to and reader.record(self.address, floor + 1).parents.get("", 0) < parent_floor:
            floor += 1
        self._raise_floor(floor, reader, stored_up_to)

    def _raise_floor(self, floor: int, reader: StoreReader, stored_up_to: int) -> None:
        head, address = self.head, self.address
        if floor == head.floor:
            return
        head.floor = floor
        # Only a committed record can be read, and it is never one that a batch in flight deletes.
        base = reader.record(address, min(floor, stored_up_to)).base if stored_up_to else 0
        self._batch.deletes += [
            (address.checkpoint(0), address.checkpoint(base)),
            (address.subgraphs(0), address.subgraphs(floor)),
        ]

    def take(self, *, with_head: bool = True) -> Batch:
        """All that has gathered, guarded by the head as it was."""
        batch, self._batch, self._last_task = self._batch, Batch(), None
        batch.guard = (self.address.head, self._entry)
        if with_head:
            self.head.updated = time.time()
            entry = seal(self.address.head, self.head)
            batch.puts.append(entry)
            self._entry = entry[1]
        return batch

    def discard(self, seq: int, tip: Position | None) -> None:
        """Forget what has gathered since the line stood at `seq` and `tip`."""
        self._batch, self._last_task, self.head.seq, self.tip = Batch(), None, seq, tip


def _make_base(position: Position) -> None:
    record = position.record
    record.values, record.notes = patch(position.origin, position.values), patch({}, position.notes)


def _makes_better_base(position: Position, tip: Position) -> bool:
    """Make `position` a base if the chain behind it has grown too long, and say whether it has."""
    position.base_bytes = tip.base_bytes
    # Measuring costs as much as the state, so it waits until that much more has been written.
    if tip.rebuild_bytes <= _MAX_REBUILD * tip.base_bytes + _SLACK:
        return False
    _make_base(position)
    position.base_bytes = len(msgpack.encode((position.record.values, position.record.notes)))
    return tip.rebuild_bytes > (_MAX_REBUILD - 1) * position.base_bytes


def _make_difference(position: Position, tip: Position, known: dict[str, Change]) -> None:
    record = position.record
    record.values = patch(tip.values, position.values, known)
    record.notes = None if position.notes is tip.notes else patch(tip.notes, position.notes)
    record.base, position.rebuild_bytes = tip.record.base, tip.rebuild_bytes

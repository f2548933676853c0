"""Makes the batches that extend one line of checkpoints. It reads the store only to prune."""

import time
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from actorgraph.commands import START, Send
from actorgraph.graph.policies import RetentionPolicy
from actorgraph.state.channels import Values
from actorgraph.store.changes import Change, Patch, patch
from actorgraph.store.checkpointer import Batch
from actorgraph.store.reading import Position, StoreReader
from actorgraph.store.records import Address, Checkpoint, Head, Source, TaskRecord, seal
from actorgraph.store.sharing import share
from actorgraph.store.tasks import Memory, pack_memory, pack_targets

Entry = tuple[bytes, bytes]
_SLACK = 1024
_MAX_WEIGHT = 4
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
        self._last_task: tuple[bytes, TaskRecord, Values] | None = None
        """A task after `tip` with its one update, while its record is the last of the batch."""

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
        if position is self.tip and memory.result and len(memory.result.writes) == 1:
            self._last_task = (key, record, memory.result.writes[0])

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
            self._make_base(position)
        else:
            task_entry = self._make_difference(position, tip)
        entry = seal(self.address.checkpoint(record.seq), record)
        position.weight += len(entry[1])
        position.size = position.size or len(entry[1])
        if task_entry:
            self._batch.puts[-1] = task_entry
        self._batch.puts.append(entry)
        self._last_task = None
        self.head.seq, self.head.recoveries, self.tip = record.seq, 0, position
        return position

    def _make_base(self, position: Position) -> None:
        record = position.record
        record.values, record.notes = patch(position.origin, position.values), patch({}, position.notes)

    def _make_difference(self, position: Position, tip: Position) -> Entry | None:
        """Returns a smaller entry for the last task, if it can now refer to this checkpoint."""
        record, size = position.record, tip.size
        if tip.weight > _MAX_WEIGHT * size + _SLACK:
            # Measuring costs as much as the state, so it waits until that much more has been written.
            self._make_base(position)
            size = len(msgpack.encode((record.values, record.notes)))
            if tip.weight > (_MAX_WEIGHT - 1) * size:
                return None
        known, task_entry = self._share(tip.values, position.values)
        record.values = patch(tip.values, position.values, known)
        record.notes = None if position.notes is tip.notes else patch(tip.notes, position.notes)
        record.base, position.weight, position.size = tip.record.base, tip.weight, size
        return task_entry

    def _share(self, old: Values, new: Values) -> tuple[dict[str, Change], Entry | None]:
        """The changes that the last task's record holds already, and that record without them."""
        if self._last_task and (result := self._last_task[1].result):
            key, record, writes = self._last_task
            marked, known = share(result.writes[0], writes, old, new)
            if known:
                return known, seal(key, replace(record, result=replace(result, writes=[marked])))
        return {}, None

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

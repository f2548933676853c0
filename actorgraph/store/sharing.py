"""A task's write is often the very change that its step makes. Then it is encoded once, and stored once."""

from collections.abc import Callable
from itertools import chain
from operator import is_
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from actorgraph.state.channels import Values
from actorgraph.store.changes import Change, Patch, Put, Splice
from actorgraph.store.records import InNextCheckpoint, StoredResult, TaskRecord, seal

_MIN_BYTES = 64
"""A smaller value is not worth a reference."""


class LastTask(Struct):
    """A task whose record is not committed yet, and so can still come to refer to its step's checkpoint."""

    key: bytes
    record: TaskRecord
    stored: StoredResult
    writes: Values

    def shared_with(self, old: Values, new: Values) -> tuple[dict[str, Change], tuple[bytes, bytes] | None]:
        """The changes from `old` to `new` that the record holds already and, if any, its entry without them."""
        marked, changes = dict(self.stored.writes[0]), dict[str, Change]()
        for key, change in self.stored.writes[0].items():
            is_small = isinstance(change, Put) and len(change.data) < _MIN_BYTES
            if is_small or change is None or isinstance(change, InNextCheckpoint) or key not in new:
                continue
            if self.writes[key] is new[key]:
                marked[key], changes[key] = InNextCheckpoint(is_tail=False), change
            elif isinstance(change, Put) and _is_tail(self.writes[key], old.get(key), new[key]):
                marked[key], changes[key] = InNextCheckpoint(is_tail=True), Splice([(0, len(old[key])), change.data])
        if not changes:
            return {}, None
        return changes, seal(self.key, replace(self.record, result=replace(self.stored, writes=[marked])))


def _is_tail(written: Any, old: Any, new: Any) -> bool:
    are_lists = type(written) is type(old) is type(new) is list
    return are_lists and len(old) + len(written) == len(new) and all(map(is_, chain(old, written), new))


def unshare(stored: dict[str, Any], step_changes: Callable[[], Patch]) -> dict[str, Change | None]:
    """A task's writes, with the changes that they refer to put back."""
    writes = dict(stored)
    for key, mark in stored.items():
        if isinstance(mark, InNextCheckpoint):
            change: Any = step_changes().changed[key]
            writes[key] = Put(change.pieces[1]) if mark.is_tail else change
    return writes

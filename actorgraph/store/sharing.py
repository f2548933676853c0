"""A task's write is often the very change that its step makes. Then it is encoded once, and stored once."""

from collections.abc import Callable
from itertools import chain
from operator import is_
from typing import Any

from actorgraph.state.channels import Values
from actorgraph.store.changes import Change, Patch, Put, Splice
from actorgraph.store.records import Shared

_WORTH_SHARING = 64
StoredWrites = dict[str, Change | Shared | None]


def share(stored: StoredWrites, writes: Values, old: Values, new: Values) -> tuple[StoredWrites, dict[str, Change]]:
    """A task's `stored` writes with marks in place of some changes, and those changes, for the checkpoint."""
    marked, changes = dict(stored), dict[str, Change]()
    for key, change in stored.items():
        if change is None or isinstance(change, Shared) or key not in new:
            continue
        if isinstance(change, Put) and len(change.data) < _WORTH_SHARING:
            continue
        if writes[key] is new[key]:
            marked[key], changes[key] = Shared(is_tail=False), change
        elif isinstance(change, Put) and _is_tail(writes[key], old.get(key), new[key]):
            marked[key], changes[key] = Shared(is_tail=True), Splice([(0, len(old[key])), change.data])
    return marked, changes


def _is_tail(written: Any, old: Any, new: Any) -> bool:
    are_lists = type(written) is type(old) is type(new) is list
    return are_lists and len(old) + len(written) == len(new) and all(map(is_, chain(old, written), new))


def unshare(stored: StoredWrites, step_changes: Callable[[], Patch]) -> dict[str, Change | None]:
    """Put back what `share` took out."""
    writes: dict[str, Any] = dict(stored)
    for key, mark in stored.items():
        if isinstance(mark, Shared):
            change: Any = step_changes().changed[key]
            writes[key] = Put(change.pieces[1]) if mark.is_tail else change
    return writes

"""Differences between values, so that a step stores what changed and not what it left alone."""

from collections.abc import Mapping
from itertools import chain, compress, repeat
from operator import is_, is_not
from typing import Any

from msgspec import Struct

from actorgraph.errors import SerializationError
from actorgraph.state.layouts import MANY
from actorgraph.state.sameness import same
from actorgraph.store.codec import decode, encode

_ABSENT: Any = object()
_SHORT = 64
"""Text, sets and dicts up to this length cost little to store whole."""


class Put(Struct, array_like=True, tag=0, gc=False):
    """The whole value."""

    data: bytes


class Splice(Struct, array_like=True, tag=1):
    """A list made of runs `(start, stop)` of the old one, and encoded lists of new items."""

    pieces: list[tuple[int, int] | bytes]


class Patch(Struct, array_like=True, tag=2):
    """A dict with some entries changed or added, after others were removed."""

    changed: "dict[str | int, Change]"
    removed: list[str | int] = []


class Grow(Struct, array_like=True, tag=3, gc=False):
    """Text with more at its end, or a set with more members."""

    data: bytes


Change = Put | Splice | Patch | Grow


def difference(old: Any, new: Any) -> Change | None:
    """What makes `old` into `new`; None if they are the same."""
    if old is new:
        return None
    kind = type(new)
    if kind is type(old):
        if kind is list and old:
            return _splice(old, new)
        if kind is dict and old:
            return _dict_difference(old, new)
        if kind is str and len(new) > len(old) > _SHORT and new.startswith(old):
            return Grow(encode(new[len(old) :]))
        if kind is set and len(new) > len(old) > _SHORT and _keeps_members(old, new):
            return Grow(encode(new - old))
        if same(old, new):
            return None
    return Put(encode(new))


def patch(old: dict[str, Any], new: dict[str, Any], known: Mapping[str, Change] = {}) -> Patch:
    """The difference of two states, which is `known` for some keys. What cannot be stored is named by its key."""
    changed: dict[str | int, Change] = {}
    for key, value in new.items():
        if (before := old.get(key, _ABSENT)) is not value:
            try:
                if change := known.get(key) or difference(before, value):
                    changed[key] = change
            except (SerializationError, RecursionError) as error:
                raise SerializationError(f"the value of {key!r} cannot be stored: {error}") from None
    return Patch(changed, [] if old.keys() <= new.keys() else [key for key in old if key not in new])


def _dict_difference(old: dict[Any, Any], new: dict[Any, Any]) -> Change | None:
    if len(new) < MANY and same(old, new):
        return None
    if len(new) * 8 + _SHORT < len(old):  # Most likely a write that a reducer merges in.
        return Put(encode(new))
    kept, removed = old, []
    if len(new) < len(old) or not all(map(is_, old, new)):
        kept, removed = {key: old[key] for key in old if key in new}, [key for key in old if key not in new]
        if not (kept and same(list(kept), list(new)[: len(kept)])):  # A patch cannot reorder keys.
            return Put(encode(new))
    touched = list(compress(new, map(is_not, chain(kept.values(), repeat(_ABSENT)), new.values())))
    changed = {key: change for key in touched if (change := difference(kept.get(key, _ABSENT), new[key]))}
    if not all(map(_is_plain_key, chain(changed, removed))):
        return Put(encode(new))
    return Patch(changed, removed) if changed or removed else None


def _is_plain_key(key: Any) -> bool:
    return key.isprintable() if type(key) is str else type(key) is int and abs(key) < 2**63


def _keeps_members(old: set[Any], new: set[Any]) -> bool:
    # Members of other types can be equal and yet differ, as 1 and True do.
    if set(map(type, chain(old, new))) in ({str}, {int}):
        return old < new
    return set(map(id, old)) < set(map(id, new))


def _splice(old: list[Any], new: list[Any]) -> Change | None:
    if len(new) >= len(old) and same(old[-1], new[len(old) - 1]) and same(old, new[: len(old)]):
        return Splice([(0, len(old)), encode(new[len(old) :])]) if len(new) > len(old) else None
    if len(new) * 8 < len(old) or len(new) == 1:  # Most likely a write to a history, and not worth a search of it.
        return Put(encode(new))
    runs = _shared_runs(old, new)
    pieces: list[tuple[int, int] | bytes] = []
    done = 0
    for at, start, length in runs:
        if at > done:
            pieces.append(encode(new[done:at]))
        pieces.append((start, start + length))
        done = at + length
    return Splice([*pieces, encode(new[done:])]) if pieces else Put(encode(new))


def _shared_runs(old: list[Any], new: list[Any]) -> list[tuple[int, int, int]]:
    """Runs `(position in new, position in old, length)` that the two lists have in common."""
    places = dict(zip(map(id, reversed(old)), range(len(old) - 1, -1, -1), strict=True))
    runs = []
    at = expected = misses = 0
    while at < len(new):
        start = places.get(id(new[at]))
        # A node that read the items returns copies of them: look where the last run suggests, and just past.
        candidates = range(expected, min(expected + (8 if misses < 4 else 1), len(old)))
        start = next((each for each in candidates if same(old[each], new[at])), start)
        length = 0
        while start is not None and start + length < len(old) and at + length < len(new):
            if not same(old[start + length], new[at + length]):
                break
            length += 1
        if start is not None and length:
            runs.append((at, start, length))
            at, expected, misses = at + length, start + length, 0
        else:
            at, misses = at + 1, misses + 1
    return runs if sum(length for _, _, length in runs) >= 2 * len(runs) or len(runs) < 8 else []


class Rebuilder:
    """Applies changes. Containers that it made itself are changed in place, so a long chain stays linear."""

    def __init__(self, *, lenient: bool = False) -> None:
        self._lenient = lenient
        self._own: dict[int, Any] = {}

    def apply(self, old: Any, change: Change, key: Any = None) -> Any:
        if isinstance(change, Put):
            self._own.pop(id(old), None)
            return self.decode(change.data, key)
        if isinstance(change, Patch):
            return self.patched(old, change, key)
        if isinstance(change, Grow):
            more = self.decode(change.data, key)
            return old + more if isinstance(old, str) else self._grown(old, more)
        pieces = change.pieces
        grows = bool(pieces) and pieces[0] == (0, len(old)) and len(pieces) == 2
        items = self._mine(old) if grows else self._mine([])
        for piece in pieces[grows:]:
            items += self.decode(piece, key) if isinstance(piece, bytes) else old[piece[0] : piece[1]]
        if not grows:
            self._own.pop(id(old), None)
        return items

    def release(self) -> None:
        """What has been made so far is now shared, and must not be changed."""
        self._own.clear()

    def decode(self, data: bytes, key: Any = None) -> Any:
        try:
            return decode(data, lenient=self._lenient)
        except SerializationError as error:
            raise SerializationError(f"the stored value of {key!r} cannot be read: {error}") from None

    def patched(self, old: dict[Any, Any], change: Patch, key: Any = None) -> dict[Any, Any]:
        entries: dict[Any, Any] = self._mine(old)
        for name in change.removed:
            del entries[name]
        for name, each in change.changed.items():
            entries[name] = self.apply(entries.get(name), each, name if key is None else key)
        return entries

    def _grown(self, old: set[Any], more: set[Any]) -> set[Any]:
        members: set[Any] = self._mine(old)
        members |= more
        return members

    def _mine(self, container: Any) -> Any:
        if id(container) not in self._own:
            container = container.copy()
            self._own[id(container)] = container
        return container

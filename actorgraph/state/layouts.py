"""Copies a list of values that are all built alike, a column at a time, with no Python code run for each copy.

A column is the values that have one place in all the rows. `[{"id": 1, "tags": []}, {"id": 2, "tags": ["a"]}]` is a
column of dicts, and inside it only the column "tags" needs copies. Its layout says just that.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import attrgetter, itemgetter, setitem
from typing import Any

from msgspec import Struct

from actorgraph.state.kinds import ATOMS, sort_of
from actorgraph.state.message import Message

MANY = 8
"""From this length on, a list is worth searching for a layout."""
_VECTOR = 32
"""Lists longer than this, inside a column, are worth a look of their own."""


class Layout(Struct, frozen=True):
    """What every value of a column is, and the columns inside those values that need copies too."""

    kind: type | None
    inside: "tuple[tuple[Any, Layout], ...]" = ()


NO_COPY = Layout(None)
_FLAT = {dict: Layout(dict), list: Layout(list), Message: Layout(Message), tuple: NO_COPY}
Layouts = dict[Any, tuple[list[Any], Layout | None]]
"""One run's memory, which its thread's next run takes over: by state key, a held list and its layout."""


def layout_of(column: list[Any], seen: set[int] | None = None) -> Layout | None:
    """None if the values differ in build, hold data objects, or share a part that has containers in it."""
    kind: Any = type(column[0]) if column else int
    if kind not in _FLAT:
        return None if sort_of(kind) or not _need_no_copy(column) else NO_COPY
    if _are_flat(column, kind):
        return _FLAT[kind]
    seen = set() if seen is None else seen
    distinct = len(seen) + len(column)
    seen.update(map(id, column))
    if kind is tuple or len(seen) != distinct or not {kind}.issuperset(map(type, column)):
        return None
    columns = {None: list(chain.from_iterable(column))} if kind is list else _by_key(column)
    inside = []
    for key, values in columns.items():
        if (layout := layout_of(values, seen)) is None:
            return None
        if layout is not NO_COPY:
            inside.append((key, layout))
    return Layout(kind, tuple(inside)) if columns else None


def _need_no_copy(values: Sequence[Any]) -> bool:
    return not any(map(sort_of, set(map(type, values))))


def _are_flat(column: list[Any], kind: Any) -> bool:
    """Whether every value is a `kind` with nothing inside that needs a copy."""
    is_keyed = kind is dict or kind is Message
    if not is_keyed and len(column[0]) > _VECTOR:
        return all(type(vector) is kind and _need_no_copy(vector) for vector in column)
    for container in column:
        if type(container) is not kind:
            return False
        for item in container.values() if is_keyed else container:
            inner: Any = type(item)
            if inner not in ATOMS and sort_of(inner):
                return False
    return True


def _by_key(dicts: list[dict[Any, Any]]) -> dict[Any, list[Any]]:
    """The values of each key. Empty unless all the dicts have the same keys."""
    with suppress(KeyError):
        if {len(dicts[0])}.issuperset(map(len, dicts)):
            return {key: list(map(itemgetter(key), dicts)) for key in dicts[0]}
    return {}


def copy_column(column: list[Any], layout: Layout) -> list[Any]:
    """A deep copy of values that have this layout."""
    if layout.kind is None:
        return column.copy()
    if layout.kind is list:
        if not layout.inside:
            return list(map(list.copy, column))
        items = iter(copy_column(list(chain.from_iterable(column)), layout.inside[0][1]))
        return list(map(list, map(islice, repeat(items), map(len, column))))
    twins = list(map(dict.copy, column)) if layout.kind is dict else _copy_messages(column)
    for key, inner in layout.inside:
        _exhaust(map(setitem, twins, repeat(key), copy_column(list(map(itemgetter(key), column)), inner)))
    return twins


def _exhaust(calls: Iterable[None]) -> None:
    deque(calls, maxlen=0)


def _copy_messages(column: list[Message]) -> list[Any]:
    twins = list(map(dict.__new__, repeat(Message, len(column))))
    _exhaust(map(dict.update, twins, column))
    _exhaust(map(setattr, twins, repeat("id"), map(attrgetter("id"), column)))
    return twins


def recall_layout(layouts: Layouts, key: Any, items: list[Any]) -> Layout | None:
    known = layouts.get(key)
    if known is None or known[0] is not items:
        known = layouts[key] = (items, layout_of(items))
    return known[1]


def extend_layout(layouts: Layouts, key: Any, before: Any, after: Any) -> None:
    """`after` is `before` with more at its end, so only that needs a look."""
    items, layout = layouts.pop(key)
    if items is before and (layout is None or layout == layout_of(after[len(before) :])):
        layouts[key] = (after, layout)


def forget_stale(layouts: Layouts, values: dict[str, Any]) -> None:
    """Let go of the lists that the state no longer holds."""
    for key, (items, _) in list(layouts.items()):
        if items is not values.get(key):
            layouts.pop(key, None)

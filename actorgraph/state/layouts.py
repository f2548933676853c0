"""Copies a list of values that are all built alike, a column at a time, with no Python code run for each item."""

from collections import deque
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import itemgetter, setitem
from typing import Any

from msgspec import Struct

ATOMS = frozenset({type(None), bool, int, float, str, bytes, complex})
"""The immutable scalars, which need no copy."""
_VECTOR = 32
"""Lists longer than this are worth a look of their own."""


class Layout(Struct, frozen=True):
    """What every value of a column is: a scalar, or a list or dict with these columns of containers inside."""

    kind: type | None
    inside: "tuple[tuple[Any, Layout], ...]" = ()


SCALARS = Layout(None)
Layouts = dict[Any, tuple[list[Any], Layout | None]]
"""One run's memory: by state key, the held list that was last copied whole, and its layout."""


def layout_of(column: list[Any], seen: set[int] | None = None) -> Layout | None:
    """None if the values differ in build, hold other objects, or share a part that has containers in it."""
    if _are_scalars(column):
        return SCALARS
    kind: Any = type(column[0])
    if (kind is not dict and kind is not list) or not {kind}.issuperset(map(type, column)):
        return None
    if _hold_scalars(column):
        return Layout(kind)
    seen = set() if seen is None else seen
    expected = len(seen) + len(column)
    seen.update(map(id, column))
    if len(seen) != expected:
        return None
    columns = {None: list(chain.from_iterable(column))} if kind is list else _by_key(column)
    inside = []
    for key, values in columns.items():
        if (layout := layout_of(values, seen)) is None:
            return None
        if layout is not SCALARS:
            inside.append((key, layout))
    return Layout(kind, tuple(inside)) if columns else None


def _are_scalars(values: list[Any]) -> bool:
    return (bool(values) and type(values[0]) is float and _adds_up(values)) or ATOMS.issuperset(map(type, values))


def _hold_scalars(containers: list[Any]) -> bool:
    first = containers[0]
    if type(first) is list and len(first) > _VECTOR:
        return all(map(_are_scalars, containers))
    contents = containers if type(first) is list else map(dict.values, containers)
    return ATOMS.issuperset(map(type, chain.from_iterable(contents)))


def _adds_up(values: list[Any]) -> bool:
    """Adding numbers up is five times quicker than looking at each one's type, and no container adds up."""
    try:
        return type(sum(values)) is float
    except Exception:
        return False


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
    twins = list(map(dict.copy, column))
    for key, inner in layout.inside:
        deque(map(setitem, twins, repeat(key), copy_column(list(map(itemgetter(key), column)), inner)), maxlen=0)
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

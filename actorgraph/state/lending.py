"""Private copies that are made as they are read, so that a step costs what it reads.

A lent container starts as pointers to held items, and swaps each for a copy before anyone sees it.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from operator import index as as_index
from operator import is_
from typing import Any

from actorgraph.state.copies import Memo, copy, lent_copiers
from actorgraph.state.kinds import ATOMS
from actorgraph.state.layouts import MANY, Layouts, copy_column, layout_of, recall_layout

_LONG = 64
"""Containers up to this length are cheaper to copy at once."""
_TAKING_IN = 0
"""A mark in a memo. No object has this id."""
_UNORDERED = (vars(object)["__lt__"], vars(dict)["__lt__"])


def lend(value: Any, layouts: Layouts | None = None, key: Any = None) -> Any:
    """A private copy of a held value. Where it is a key of the state, `layouts` is its run's."""
    kind = type(value)
    if kind is list and len(value) >= MANY:
        if len(value) <= _LONG or _may_be_heap(type(value[0])):
            return _copy_held(value, layouts, key)
        items = LentList(value)
        items.unread, items.copies, items.copy_unread = len(value), {}, partial(_copy_held, value, layouts, key)
        return items
    if kind is dict and len(value) <= _LONG and ATOMS.issuperset(map(type, value.values())):
        return value.copy()
    if kind is dict and (len(value) > _LONG or _holds_long_list(value)):
        entries = LentDict(value)
        entries.held, entries.layouts = value, None
        return entries
    return copy(value)


def lend_payload(payload: Any) -> Any:
    """A private copy of what a `Send` carries, which its node takes for its state."""
    return lend_dict(payload) if type(payload) is dict else lend(payload)


def lend_dict(held: dict[Any, Any], layouts: Layouts | None = None) -> dict[Any, Any]:
    """A private copy of a held dict, made a key at a time."""
    for value in held.values():
        if type(value) not in ATOMS:
            break
    else:
        return held.copy()
    lent = LentDict(held)
    lent.held, lent.layouts = held, layouts
    return lent


def _copy_held(items: list[Any], layouts: Layouts | None, key: Any) -> list[Any]:
    layout = None if layouts is None else recall_layout(layouts, key, items)
    return copy_column(items, layout) if layout else copy(items)


def _may_be_heap(kind: Any) -> bool:
    """`heapq` moves and takes items without asking the list, so a list of items that have an order is never lent."""
    return kind.__lt__ not in _UNORDERED


def _holds_long_list(held: dict[Any, Any]) -> bool:
    return list in map(type, held.values()) and any(type(v) is list and len(v) > _LONG for v in held.values())


def _after_copying_all(method: Callable[..., Any]) -> Any:
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.copy_all()
        return method(self, *args, **kwargs)

    return wrapper


class LentDict(dict[Any, Any]):
    """A dict whose values are still `held`'s until they are read."""

    __slots__ = ("held", "layouts")
    held: dict[Any, Any]
    layouts: Layouts | None

    def __getitem__(self, key: Any) -> Any:
        value = dict.__getitem__(self, key)
        if type(value) not in ATOMS and value is self.held.get(key):
            value = self[key] = lend(value, self.layouts, key)
        return value

    def __iter__(self) -> Iterator[Any]:
        # Overriding this makes `{**lent}` and `dict(lent)` read through __getitem__.
        return dict.__iter__(self)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        dict.setdefault(self, key, default)
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        self.get(key)
        return dict.pop(self, key, *default)

    def copy_all(self) -> None:
        if not self.held:
            return
        is_unread = list(map(is_, dict.values(self), map(self.held.get, self)))
        keys, unread = list(compress(self, is_unread)), list(compress(dict.values(self), is_unread))
        layout = layout_of(unread) if len(unread) > _LONG else None
        dict.update(self, zip(keys, copy_column(unread, layout) if layout else map(self.get, keys), strict=True))
        self.held = {}

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (dict(self),)

    values = _after_copying_all(dict.values)
    items = _after_copying_all(dict.items)
    popitem = _after_copying_all(dict.popitem)


class LentList(list[Any]):
    """A list whose first `unread` items are still the held ones, but for those in `copies`.

    `a + b` and `a.copy()` make a twin with the same `copies`, so that they share items as plain lists would.
    """

    unread = 0
    has_twin = False
    copies: dict[int, Any]
    copy_unread: Callable[[], list[Any]]

    def __getitem__(self, where: Any) -> Any:
        if self.unread:
            if type(where) is slice:
                self._copy_items(range(*where.indices(len(self))))
            elif -len(self) <= (position := as_index(where)) < len(self):
                self._copy_items((position % len(self),))
        return list.__getitem__(self, where)

    def _copy_items(self, positions: range | tuple[int]) -> None:
        if len(positions) * 2 > self.unread:
            self.copy_all()
            return
        for position in positions:
            item = list.__getitem__(self, position)
            if position < self.unread and type(item) not in ATOMS:
                if position not in self.copies:
                    self.copies[position] = copy(item)
                list.__setitem__(self, position, self.copies[position])

    def copy_all(self) -> None:
        if self.unread:
            items = self.copy_unread()
            for position, item in self.copies.items():
                items[position] = item
            if self.has_twin:
                self.copies.update((at, item) for at, item in enumerate(items) if type(item) not in ATOMS)
            list.__setitem__(self, slice(self.unread), items)
            vars(self).clear()

    def __iter__(self) -> Iterator[Any]:
        self.copy_all()
        return list.__iter__(self)

    def __reversed__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self) - 1, -1, -1) if position < len(self))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        joined = LentList(list.copy(self))
        if self.unread:
            joined.unread, joined.copy_unread = self.unread, self.copy_unread
            joined.copies, joined.has_twin, self.has_twin = self.copies, True, True
        joined.extend(other)
        return joined

    def __radd__(self, other: Any) -> Any:
        # Python asks here first, so the items are private by the time `other` does the adding.
        self.copy_all()
        return NotImplemented

    def extend(self, items: Any) -> None:
        list.extend(self, list(items) if items is self else items)  # Its own items would be read unasked.

    def __iadd__(self, items: Any) -> Any:
        self.extend(items)
        return self

    def copy(self) -> list[Any]:
        twin: list[Any] = self.__add__([])
        return twin

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return list, (list(self),)

    __setitem__ = _after_copying_all(list.__setitem__)
    __delitem__ = _after_copying_all(list.__delitem__)
    __mul__ = __rmul__ = _after_copying_all(list.__mul__)
    __imul__ = _after_copying_all(list.__imul__)
    clear = _after_copying_all(list.clear)
    insert = _after_copying_all(list.insert)
    pop = _after_copying_all(list.pop)
    remove = _after_copying_all(list.remove)
    reverse = _after_copying_all(list.reverse)
    sort = _after_copying_all(list.sort)


def take_in(value: Any, memo: Memo | None = None) -> Any:
    """`copy`, for the runtime to hold and nobody else: what was lent and never read stays shared with the state."""
    memo = {} if memo is None else memo
    memo[_TAKING_IN] = True
    return copy(value, memo)


def _copy_lent_list(lent: LentList, memo: Memo) -> list[Any]:
    if _TAKING_IN not in memo:
        lent.copy_all()
    items = memo[id(lent)] = list.copy(lent)
    for position, item in lent.copies.items() if lent.unread else ():
        items[position] = copy(item, memo)
    added = memo[-id(lent)] = items[lent.unread :]  # The memo keeps it alive, so its id is not reused.
    items[lent.unread :] = copy(added, memo)
    return items


def _copy_lent_dict(lent: LentDict, memo: Memo) -> dict[Any, Any]:
    held = lent.held if _TAKING_IN in memo else {}
    entries = memo[id(lent)] = dict(dict.items(lent))
    for key, value in entries.items():
        if value is not held.get(key):
            entries[key] = copy(value, memo)
    return entries


def teach_yaml() -> None:
    """PyYAML looks types up exactly, so it would refuse the lent containers."""
    if module := sys.modules.get("yaml"):
        for dumper in (module.representer.SafeRepresenter, module.representer.Representer):
            dumper.add_representer(LentDict, dumper.represent_dict)
            dumper.add_representer(LentList, dumper.represent_list)


lent_copiers.update({LentList: _copy_lent_list, LentDict: _copy_lent_dict})

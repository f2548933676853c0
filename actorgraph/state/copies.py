"""Deep copies of data.

The runtime never changes a value that it holds, and never hands one out: `copy` guards both doors.
"""

import copy as stdlib_copy
import sys
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter, is_
from typing import Any

import msgspec

from actorgraph.state.kinds import ATOMS, Conversion, Sort, conversions, fields_of, sort_of
from actorgraph.state.layouts import MANY, NO_COPY, Layouts, copy_column, layout_of, recall_layout
from actorgraph.state.message import Message

Memo = dict[int, Any]
Copier = Callable[[Any, Memo], Any]

_MODEL_SLOTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_WIDE = 64
"""From this many keys on, a dict is searched for a layout of its values."""
_SPECIAL = ("__slots__", "__copy__", "__setstate__")
"""A class with any of these may be more than its `__dict__`."""
lent_copiers: dict[type, Copier] = {}
"""`lending` adds those of its own containers."""


def copy(value: Any, memo: Memo | None = None) -> Any:
    """A deep copy of the data in `value`. `memo` keeps cycles and shared parts as they are."""
    kind: Any = type(value)
    if kind in ATOMS:
        return value
    if memo and id(value) in memo:
        return memo[id(value)]
    if kind is not dict and kind is not list:
        return _copier_for(kind)(value, {} if memo is None else memo)
    if len(value) >= (_WIDE if kind is dict else MANY) and (twin := _copy_by_layout(value)):
        return twin if memo is None else memo.setdefault(id(value), twin)
    twin = value.copy()
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) not in ATOMS:
            if memo is None:
                memo = {}
            memo[id(value)] = twin
            twin[key] = copy(item, memo)
    return twin


def copy_state(values: dict[str, Any], layouts: Layouts) -> dict[str, Any]:
    """`copy`, with no search for the layouts that are known."""
    memo: Memo = {}
    for key, value in values.items():
        if type(value) is list and len(value) >= MANY and (layout := recall_layout(layouts, key, value)):
            memo[id(value)] = copy_column(value, layout)
    return copy(values, memo)  # type: ignore[no-any-return]


def _copy_by_layout(container: Any) -> Any:
    """None unless its items are all built alike."""
    column = container if type(container) is list else list(container.values())
    if (layout := layout_of(column)) is None:
        return None
    twins = copy_column(column, layout)
    return twins if column is container else dict(zip(container, twins, strict=True))


def count_as_data(kind: type, conversion: Conversion) -> None:
    conversions[kind] = conversion
    sort_of.cache_clear()
    _copier_for.cache_clear()


def _copy_entries(entries: dict[Any, Any], into: dict[Any, Any], memo: Memo) -> None:
    """`into` is a shallow copy of `entries`; make it a deep one."""
    for key, item in entries.items():
        kind = type(item)
        if kind not in ATOMS:
            into[key] = item.copy() if (kind is dict or kind is list) and not item else copy(item, memo)


def _copy_dict(value: dict[Any, Any], memo: Memo) -> Any:
    twin = memo[id(value)] = stdlib_copy.copy(value)
    _copy_entries(value, twin, memo)
    return twin


def _copy_message(value: Message, memo: Memo) -> Message:
    twin = dict.__new__(Message)
    twin.update(value)
    twin.id = value.id
    _copy_entries(value, twin, memo)
    return twin


def _copy_sequence(value: list[Any] | deque[Any], memo: Memo) -> Any:
    twin = memo[id(value)] = stdlib_copy.copy(value)
    twin.clear()
    twin.extend([copy(item, memo) for item in value])
    return twin


def _copy_tuple(value: tuple[Any, ...], memo: Memo) -> Any:
    items = [copy(item, memo) for item in value]
    return value if all(map(is_, items, value)) else tuple.__new__(type(value), items)


def _copy_set(value: set[Any] | frozenset[Any], memo: Memo) -> Any:
    if layout_of(list(value)) is NO_COPY:
        return stdlib_copy.copy(value)
    return type(value)([copy(member, memo) for member in value])


def _copy_converted(value: Any, memo: Memo) -> Any:
    to_data, from_data = conversions[type(value)]
    return from_data(copy(to_data(value)))


def _copy_plain(value: Any, memo: Memo) -> Any:
    """For a record that is no more than its `__dict__`. `copy.copy` would take six times as long."""
    twin = memo[id(value)] = object.__new__(type(value))
    twin.__dict__.update(value.__dict__)
    _copy_entries(value.__dict__, twin.__dict__, memo)
    return twin


def _copy_record(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = stdlib_copy.copy(value)
    is_struct = isinstance(value, msgspec.Struct)
    # The plain setter refuses frozen classes, and runs whatever hooks the class has.
    assign: Any = msgspec.structs.force_setattr if is_struct else object.__setattr__
    for name, item in fields_of(value).items():
        if type(item) not in ATOMS or not hasattr(twin, name):
            assign(twin, name, copy(item, memo))
    return twin


def _model_copier(kind: Any) -> Copier:
    """Chat histories are made of models, so this is written for speed: it sets pydantic's four slots directly."""
    slots = vars(sys.modules["pydantic.main"].BaseModel)
    set_fields, set_given, set_extra, set_private = (slots[name].__set__ for name in _MODEL_SLOTS)
    parts, new = attrgetter(*_MODEL_SLOTS), object.__new__

    def copy_model(value: Any, memo: Memo) -> Any:
        twin = memo[id(value)] = new(kind)
        fields, given, extra, private = parts(value)
        set_fields(twin, own := fields.copy())
        _copy_entries(fields, own, memo)
        set_given(twin, given.copy())
        set_extra(twin, copy(extra, memo) if extra else None if extra is None else {})
        set_private(twin, private if private is None else copy(private, memo))
        return twin

    return copy_model


_COPIERS: dict[Sort | None, Copier] = {
    "message": _copy_message,
    "dict": _copy_dict,
    "sequence": _copy_sequence,
    "tuple": _copy_tuple,
    "set": _copy_set,
    "converted": _copy_converted,
    "record": _copy_record,
    None: lambda value, memo: value,
}


@lru_cache(maxsize=2048)
def _copier_for(kind: Any) -> Copier:
    sort = sort_of(kind)
    if sort == "model":
        return _model_copier(kind)
    if sort == "record" and kind.__new__ is object.__new__ and not any(hasattr(kind, name) for name in _SPECIAL):
        return _copy_plain
    return lent_copiers.get(kind) or _COPIERS[sort]

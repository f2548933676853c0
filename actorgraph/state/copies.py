"""Copies and comparisons of data. Objects that are not data, such as clients and locks, pass by reference.

The runtime never changes a value that it holds, and never hands one out: `copy` guards both doors.
"""

import copy as stdlib_copy
import dataclasses
import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import attrgetter, is_
from types import SimpleNamespace
from typing import Any

import msgspec

from actorgraph.state.layouts import ATOMS, copy_column, layout_of
from actorgraph.state.message import Message

Memo = dict[int, Any]
Copier = Callable[[Any, Memo], Any]

MANY = 8
"""From this length on, a list is worth searching for a layout."""
_model_parts = attrgetter("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_copiers: dict[type, Copier] = {}


def copy(value: Any, memo: Memo | None = None) -> Any:
    """A deep copy of the data in `value`. `memo` keeps cycles and shared parts as they are."""
    kind: Any = type(value)
    if kind in ATOMS:
        return value
    if memo and id(value) in memo:
        return memo[id(value)]
    if kind is dict:
        entries = value.items()
    elif kind is not list:
        return _copier_for(kind)(value, {} if memo is None else memo)
    elif len(value) >= MANY and (layout := layout_of(value)):
        twin = copy_column(value, layout)
        return twin if memo is None else memo.setdefault(id(value), twin)
    else:
        entries = enumerate(value)
    twin = value.copy()
    for key, item in entries:
        if type(item) not in ATOMS:
            if memo is None:
                memo = {}
            memo[id(value)] = twin
            twin[key] = copy(item, memo)
    return twin


def copy_with(kind: type, copier: Copier) -> None:
    """Count `kind` as data, copied by `copier`."""
    _copiers[kind] = copier
    _copier_for.cache_clear()


def _copy_entries(entries: dict[Any, Any], into: dict[Any, Any], memo: Memo) -> None:
    """`into` is a shallow copy of `entries`; make it a deep one."""
    for key, item in entries.items():
        kind = type(item)
        if kind not in ATOMS:
            into[key] = kind() if (kind is dict or kind is list) and not item else copy(item, memo)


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


def _copy_shallow(value: Any, memo: Memo) -> Any:
    return stdlib_copy.copy(value)


def _copy_object(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = stdlib_copy.copy(value)
    is_struct = isinstance(value, msgspec.Struct)
    # The plain setter refuses frozen classes, and runs whatever hooks the class has.
    assign: Any = msgspec.structs.force_setattr if is_struct else object.__setattr__
    for name, item in fields_of(value).items():
        if type(item) not in ATOMS:
            assign(twin, name, copy(item, memo))
    return twin


def _copy_model(value: Any, memo: Memo) -> Any:
    twin = memo[id(value)] = object.__new__(type(value))
    fields, fields_set, extra, private = _model_parts(value)
    assign = object.__setattr__
    assign(twin, "__dict__", own := fields.copy())
    _copy_entries(fields, own, memo)
    assign(twin, "__pydantic_fields_set__", fields_set.copy())
    assign(twin, "__pydantic_extra__", copy(extra, memo) if extra else None if extra is None else {})
    assign(twin, "__pydantic_private__", private if private is None else copy(private, memo))
    return twin


def _by_reference(value: Any, memo: Memo) -> Any:
    return value


def is_model(kind: Any) -> bool:
    """Whether `kind` is a pydantic model class. A program that has one has imported pydantic."""
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


@lru_cache(maxsize=2048)
def _copier_for(kind: Any) -> Copier:
    if kind in _copiers:
        return _copiers[kind]
    if kind is Message:
        return _copy_message
    if issubclass(kind, dict):
        return _copy_dict
    if issubclass(kind, list | deque):
        return _copy_sequence
    if issubclass(kind, tuple):
        return _copy_tuple
    if issubclass(kind, set | bytearray):
        return _copy_shallow
    if is_model(kind):
        return _copy_model
    if dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct | SimpleNamespace):
        return _copy_object
    return _by_reference


def fields_of(record: Any) -> dict[str, Any]:
    """The attributes of a dataclass, Struct or pydantic model, uncopied."""
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    if is_model(type(record)):
        return {**record.__dict__, **(record.__pydantic_extra__ or {})}
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    fields = {field.name: getattr(record, field.name) for field in declared if hasattr(record, field.name)}
    return fields | getattr(record, "__dict__", {})


def same(one: Any, other: Any) -> bool:
    """Whether nobody could tell two values apart. Stricter than `==`, for which 1 is True."""
    if one is other:
        return True
    kind: Any = type(one)
    if type(one) is not type(other):
        return False
    if kind in ATOMS:
        return bool(one == other) and (kind is not float or repr(one) == repr(other))
    if kind is list or kind is tuple:
        return len(one) == len(other) and _all_same(one, other)
    if isinstance(one, dict):
        if isinstance(one, Message) and one.id != other.id:
            return False
        return len(one) == len(other) and _all_same(one, other) and _all_same(one.values(), other.values())
    copier = _copier_for(kind)
    if copier is _copy_model:
        return same(one.__getstate__(), other.__getstate__())
    if copier is _copy_object:
        return same(fields_of(one), fields_of(other))
    if copier is _copy_tuple or copier is _copy_sequence:
        return same(list(one), list(other))
    if isinstance(one, set | frozenset):
        return bool(one == other) and same(sorted(map(repr, one)), sorted(map(repr, other)))
    return copier is _copy_shallow and bool(one == other)


def _all_same(ones: Iterable[Any], others: Iterable[Any]) -> bool:
    return all(map(is_, ones, others)) or all(map(same, ones, others))

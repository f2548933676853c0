"""Which classes are data, and of what sort. Other objects, such as clients and locks, pass by reference."""

import dataclasses
import sys
from collections import deque
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, Literal

import msgspec

from actorgraph.state.message import Message

Sort = Literal["message", "dict", "sequence", "tuple", "flat", "model", "record", "registered"]

ATOMS = frozenset({type(None), bool, int, float, str, bytes, complex})
"""The built-in scalars."""
_registered: set[type] = set()


@lru_cache(maxsize=2048)
def sort_of(kind: Any) -> Sort | None:
    """None for a class whose instances need no copy."""
    if kind in _registered:
        return "registered"
    if issubclass(kind, dict):
        return "message" if kind is Message else "dict"
    if issubclass(kind, list | deque):
        return "sequence"
    if issubclass(kind, tuple):
        return "tuple"
    if issubclass(kind, set | bytearray):
        return "flat"
    if is_model(kind):
        return "model"
    return "record" if dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct | SimpleNamespace) else None


def count_as_data(kind: type) -> None:
    _registered.add(kind)
    sort_of.cache_clear()


def is_model(kind: Any) -> bool:
    """Whether `kind` is a pydantic model class. A program that has one has imported pydantic."""
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def fields_of(record: Any) -> dict[str, Any]:
    """The attributes of a dataclass, Struct or pydantic model, uncopied."""
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record)
    if is_model(type(record)):
        return {**record.__dict__, **(record.__pydantic_extra__ or {})}
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    fields = {field.name: getattr(record, field.name) for field in declared if hasattr(record, field.name)}
    return fields | getattr(record, "__dict__", {})

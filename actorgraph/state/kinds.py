"""Which classes are data, and of what sort. Other objects, such as clients and locks, pass by reference."""

import dataclasses
import sys
from array import array
from collections import ChainMap, deque
from collections.abc import Callable
from functools import lru_cache
from types import MappingProxyType, SimpleNamespace
from typing import Any, Literal, NamedTuple

import msgspec

from actorgraph.state.message import Message

Sort = Literal["message", "dict", "sequence", "tuple", "set", "model", "record", "converted"]

ATOMS = frozenset({type(None), bool, int, float, str, bytes, complex})
"""The built-in scalars."""


class Conversion(NamedTuple):
    """Between a class and the plain data that it stands for, by which it is copied and compared."""

    to_data: Callable[[Any], Any]
    from_data: Callable[[Any], Any]


# Whatever can be stored and can change must count as data, since the store finds changes by identity.
conversions: dict[type, Conversion] = {
    array: Conversion(lambda value: (value.typecode, value.tobytes()), lambda data: array(*data)),
    bytearray: Conversion(bytes, bytearray),
    ChainMap: Conversion(lambda value: value.maps, lambda maps: ChainMap(*maps)),
    MappingProxyType: Conversion(dict, MappingProxyType),
}


@lru_cache(maxsize=2048)
def sort_of(kind: Any) -> Sort | None:
    """None for a class whose instances need no copy."""
    if kind in conversions:
        return "converted"
    if issubclass(kind, dict):
        return "message" if kind is Message else "dict"
    if issubclass(kind, list | deque | bytearray):
        return "sequence"
    if issubclass(kind, tuple):
        return "tuple"
    if issubclass(kind, set | frozenset):
        return "set"
    if is_model(kind):
        return "model"
    return "record" if dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct | SimpleNamespace) else None


def is_model(kind: Any) -> bool:
    """Whether `kind` is a pydantic model class. A program that has one has imported pydantic."""
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def fields_of(record: Any) -> dict[str, Any]:
    """The attributes of a dataclass, Struct or pydantic model, uncopied."""
    if isinstance(record, msgspec.Struct):
        return msgspec.structs.asdict(record) | getattr(record, "__dict__", {})
    if is_model(type(record)):
        return {**record.__dict__, **(record.__pydantic_extra__ or {})}
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    fields = {field.name: getattr(record, field.name) for field in declared if hasattr(record, field.name)}
    return fields | getattr(record, "__dict__", {})

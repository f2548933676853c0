"""The stored form of each built-in and standard-library value that MessagePack would not keep exactly."""

import ipaddress
import re
import sys
from array import array
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from types import EllipsisType, MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from actorgraph.state.message import Message
from actorgraph.store.class_names import MisfitError

Parts = list[Any]


class Form(NamedTuple):
    """How the values of one exact type become a list of parts, and come back."""

    tag: int
    cls: type
    split: Callable[[Any], Parts]
    build: Callable[[Parts], Any]
    keys: slice = slice(0)
    """The parts that must be hashable."""


def expect(parts: Parts, *types: type) -> Parts:
    """Check the parts: given a range for a list, or text for a number, a constructor may never end."""
    if tuple(map(type, parts)) != types:
        raise ValueError("a tagged value has the wrong parts")
    return parts


def flatten(mapping: Mapping[Any, Any]) -> Parts:
    return list(chain.from_iterable(mapping.items()))


def _pairs(parts: Parts) -> Iterable[tuple[Any, Any]]:
    return zip(parts[::2], parts[1::2], strict=True)


def _flatten_bare(mapping: Mapping[Any, Any]) -> Parts:
    if vars(mapping):
        raise MisfitError("it has attributes besides its items")
    return flatten(mapping)


_FACTORIES: dict[str | None, Any] = {None: None} | {
    cls.__name__: cls
    for group in (
        (bool, int, float, complex, str, bytes, bytearray, list, tuple, dict, set, frozenset),
        (deque, Counter, OrderedDict, defaultdict, Decimal, Fraction, timedelta),
    )
    for cls in group
}


def _split_defaultdict(value: defaultdict[Any, Any]) -> Parts:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise MisfitError("its default_factory is code, not a built-in type such as list or int")
    return [name, *flatten(value)]


def _split_zone(zone: ZoneInfo) -> Parts:
    if zone.key is None:
        raise MisfitError("it was read from a file and has no key")
    return [zone.key]


def _split_time(at: time | datetime) -> Parts:
    return [at.hour, at.minute, at.second, at.microsecond, at.tzinfo, at.fold]


def _little_endian(items: "array[Any]") -> "array[Any]":
    if sys.byteorder == "big":
        items = items[:]
        items.byteswap()
    return items


def _build_pattern(parts: Parts) -> re.Pattern[Any]:
    pattern, flags = parts
    return re.compile(pattern, flags & ~re.DEBUG.value)  # That flag prints.


def _build_message(parts: Parts) -> Message:
    return Message(_pairs(parts[1:]), parts[0])


def _as_text(tag: int, cls: type) -> Form:
    return Form(tag, cls, lambda value: [str(value)], lambda parts: cls(*expect(parts, str)))


def _as_attributes(tag: int, cls: type, **types: type) -> Form:
    return Form(
        tag,
        cls,
        lambda value: [getattr(value, name) for name in types],
        lambda parts: cls(*expect(parts, *types.values())),
    )


_ALL, _EVEN, _ODD = slice(None), slice(0, None, 2), slice(1, None, 2)

# These three are used only for the values that MessagePack cannot hold.
BIG_INT = Form(
    1,
    int,
    lambda value: [value.to_bytes(value.bit_length() // 8 + 1, signed=True)],
    lambda parts: int.from_bytes(expect(parts, bytes)[0], signed=True),
)
SURROGATE_STR = Form(
    2,
    str,
    lambda value: [value.encode("utf-8", "surrogatepass")],
    lambda parts: expect(parts, bytes)[0].decode("utf-8", "surrogatepass"),
)
KEYED_DICT = Form(3, dict, flatten, lambda parts: dict(_pairs(parts)), _EVEN)

# Tags are part of the stored format: add to them, and never renumber.
FORMS = (
    Form(4, tuple, list, tuple),
    Form(5, set, list, set, _ALL),
    Form(6, frozenset, list, frozenset, _ALL),
    Form(7, bytearray, lambda v: [bytes(v)], lambda p: bytearray(*expect(p, bytes))),
    _as_attributes(8, complex, real=float, imag=float),
    _as_attributes(9, range, start=int, stop=int, step=int),
    Form(10, slice, lambda v: [v.start, v.stop, v.step], lambda p: slice(*p)),
    Form(11, EllipsisType, lambda v: [], lambda p: ...),
    Form(
        12,
        datetime,
        lambda v: [v.year, v.month, v.day, *_split_time(v)],
        lambda p: datetime(*p[:-1], fold=p[-1]),
    ),
    _as_attributes(13, date, year=int, month=int, day=int),
    Form(14, time, _split_time, lambda p: time(*p[:-1], fold=p[-1])),
    _as_attributes(15, timedelta, days=int, seconds=int, microseconds=int),
    Form(16, timezone, lambda v: list(v.__getinitargs__()), lambda p: timezone(*p)),
    Form(17, ZoneInfo, _split_zone, lambda p: ZoneInfo(*expect(p, str))),
    _as_text(18, Decimal),
    _as_attributes(19, Fraction, numerator=int, denominator=int),
    Form(20, UUID, lambda v: [v.bytes], lambda p: UUID(bytes=expect(p, bytes)[0])),
    _as_text(21, PurePosixPath),
    _as_text(22, PureWindowsPath),
    _as_text(23, PosixPath),
    _as_text(24, WindowsPath),
    _as_text(25, ipaddress.IPv4Address),
    _as_text(26, ipaddress.IPv6Address),
    _as_text(27, ipaddress.IPv4Network),
    _as_text(28, ipaddress.IPv6Network),
    _as_text(29, ipaddress.IPv4Interface),
    _as_text(30, ipaddress.IPv6Interface),
    Form(31, re.Pattern, lambda v: [v.pattern, v.flags], _build_pattern),
    Form(32, deque, lambda v: [v.maxlen, *v], lambda p: deque(p[1:], p[0])),
    Form(33, OrderedDict, _flatten_bare, lambda p: OrderedDict(_pairs(p)), _EVEN),
    Form(34, Counter, _flatten_bare, lambda p: Counter(dict(_pairs(p))), _EVEN),
    Form(35, defaultdict, _split_defaultdict, lambda p: defaultdict(_FACTORIES[p[0]], _pairs(p[1:])), _ODD),
    Form(36, ChainMap, lambda v: list(v.maps), lambda p: ChainMap(*p)),
    Form(37, MappingProxyType, flatten, lambda p: MappingProxyType(dict(_pairs(p))), _EVEN),
    Form(38, SimpleNamespace, lambda v: flatten(vars(v)), lambda p: SimpleNamespace(**dict(_pairs(p)))),
    Form(
        39,
        array,
        lambda v: [v.typecode, _little_endian(v).tobytes()],
        lambda p: _little_endian(array(*expect(p, str, bytes))),
    ),
    Form(40, msgspec.UnsetType, lambda v: [], lambda p: msgspec.UNSET),
    Form(41, Message, lambda v: [v.id, *flatten(v)], _build_message, _ODD),
)

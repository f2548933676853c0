"""Tells whether a value has changed. `==` cannot: for it 1 is True, and a dict has no order."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from itertools import chain
from operator import is_
from typing import Any

from actorgraph.state.kinds import ATOMS, conversions, fields_of, sort_of
from actorgraph.state.layouts import MANY
from actorgraph.state.message import Message

_SETTINGS: dict[type, str] = {Message: "id", deque: "maxlen", defaultdict: "default_factory"}


def same(one: Any, other: Any) -> bool:
    """Whether nobody could tell two values apart."""
    if one is other:
        return True
    kind: Any = type(one)
    if type(one) is not type(other):
        return False
    if kind in ATOMS:
        return bool(one == other) and (kind not in (float, complex) or repr(one) == repr(other))
    match "dict" if kind is dict else sort_of(kind):
        case "dict" | "message":
            is_alike = len(one) == len(other) and (kind is dict or _setting(one) == _setting(other))
            return is_alike and _all_same(one, other) and _all_same(one.values(), other.values())
        case "sequence" | "tuple":
            return len(one) == len(other) and _setting(one) == _setting(other) and _all_same(one, other)
        case "set":
            return len(one) == len(other) and _all_same(sorted(one, key=repr), sorted(other, key=repr))
        case "model":
            return same(one.__getstate__(), other.__getstate__())
        case "record":
            return same(fields_of(one), fields_of(other))
        case "converted":
            return same(conversions[kind].to_data(one), conversions[kind].to_data(other))
    return False


def _setting(container: Any) -> Any:
    """What a container has besides its items."""
    name = _SETTINGS.get(type(container))
    return name and getattr(container, name)


def _all_same(ones: Collection[Any], others: Collection[Any]) -> bool:
    """For two collections of one length."""
    if all(map(is_, ones, others)):
        return True
    if len(ones) < MANY or not {dict}.issuperset(map(type, chain(ones, others))):
        return all(map(same, ones, others))
    # Copies of flat rows share their keys and values, which shows with no Python code run for each row.
    return (
        list(map(len, ones)) == list(map(len, others))
        and _all_same(_joined(ones), _joined(others))
        and _all_same(_joined(map(dict.values, ones)), _joined(map(dict.values, others)))
    )


def _joined(parts: Iterable[Iterable[Any]]) -> list[Any]:
    return list(chain.from_iterable(parts))

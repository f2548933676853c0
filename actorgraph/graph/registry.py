"""The names that a definition gives to code. A name is only ever a key of a mapping."""

import builtins
import operator
from collections.abc import Mapping
from enum import Enum
from types import BuiltinMethodType, MethodType
from typing import Any, get_origin

from actorgraph import errors
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.calls import name_of
from actorgraph.graph.definition_values import Value, brief
from actorgraph.graph.policies import is_transient
from actorgraph.state import channels, reducers
from actorgraph.state.messages import MessagesState, add_messages

Names = Mapping[str, Any]

# Each table serves one kind of field, so that a node can never run something that was not registered.
_NO_NAMES: Names = {}
SCHEMAS: Names = {"dict": dict, "MessagesState": MessagesState}
LABELS: Names = {"None": None}
CHANNELS: Names = {
    **{f"reducers.{name}": getattr(reducers, name) for name in reducers.__all__ if name != "last_n"},
    "operator.add": operator.add,
    "operator.and_": operator.and_,
    "operator.concat": operator.concat,
    "operator.mul": operator.mul,
    "operator.or_": operator.or_,
    "max": max,
    "min": min,
    "add_messages": add_messages,
    "AnyValue": channels.AnyValue,
    "EphemeralValue": channels.EphemeralValue,
    "LastValue": channels.LastValue,
    "Topic": channels.Topic,
    "UntrackedValue": channels.UntrackedValue,
}
ERRORS: Names = {
    "is_transient": is_transient,
    **{
        name: each
        for name, each in (vars(builtins) | vars(errors)).items()
        if isinstance(each, type) and issubclass(each, BaseException) and not name.startswith("_")
    },
}


class Registry:
    """The caller's mapping, with `Colour.RED` for each member of an enum that it holds as `Colour`."""

    def __init__(self, given: Names | None) -> None:
        if not isinstance(given, Mapping | None) or not all(isinstance(name, str) for name in given or ()):
            raise GraphConfigError(
                f"a registry maps names to code, and {brief(given)} does not. Pass {{'search': search}}."
            )
        given = given or {}
        enums = {name: cls for name, cls in given.items() if isinstance(cls, type) and issubclass(cls, Enum)}
        members = {f"{name}.{member.name}": member for name, cls in enums.items() for member in cls}
        self.entries: dict[str, Any] = {**members, **given}

    def find(self, value: Value, built_in: Names = _NO_NAMES) -> Any:
        name = value.text()
        if name not in self.entries and name not in built_in:
            qualified = [each for each in built_in if each.endswith(f".{name}")]
            hint = nearest(qualified[0] if qualified else name, [*self.entries, *built_in])
            value.fail(f"the registry has no {brief(name)}. Add it, or use another name. {hint}")
        return self.entries[name] if name in self.entries else built_in[name]


class Namer:
    """Finds the name of each object: the registry's, a built-in one, or else its own."""

    def __init__(self, given: Names | None, *, strict: bool) -> None:
        self._strict = strict
        self._registered = Registry(given).entries
        self._names = {_identity(code): name for name, code in reversed(self._registered.items())}
        self._unregistered: dict[str, Any] = {}

    def registered(self, code: Any) -> str | None:
        return self._names.get(_identity(code))

    def name(self, code: Any, place: str, built_in: Names = _NO_NAMES) -> str:
        if (name := self.registered(code)) is not None:
            return name
        name = _own_name(code, built_in)
        if self._strict:
            first, first_place = self._unregistered.setdefault(name, (code, place))
            if name in self._registered or _identity(first) != _identity(code):
                other = "an entry of the registry" if name in self._registered else first_place
                raise GraphConfigError(
                    f"{place} and {other} are different objects that are both named {name!r}.\n"
                    "Pass a registry that has each under a name of its own."
                )
        # Under its bare name, it would be read back as the other object.
        return f"{name} (not the registered one)" if name in self._registered else name


def _own_name(code: Any, built_in: Names) -> str:
    if known := next((name for name, each in built_in.items() if each is code), None):
        return known
    if isinstance(code, Enum):
        return f"{type(code).__name__}.{code.name}"
    name = name_of(code)
    # Such as the ConnectionError of an HTTP library, which must not come back as the built-in one.
    return f"{getattr(code, '__module__', 'unregistered')}.{name}" if name in built_in else name


def _identity(code: Any) -> Any:
    """`id`, except for what Python makes anew at each mention: bound methods and subscripted types."""
    if isinstance(code, MethodType) and code.__name__ == "invoke":  # A runnable, used as a router.
        return id(code.__self__)
    if isinstance(code, MethodType):
        return id(code.__self__), id(code.__func__)
    if isinstance(code, BuiltinMethodType):
        return id(code.__self__), code.__name__
    if get_origin(code):
        return repr(code), *map(id, getattr(code, "__metadata__", ()))
    return id(code)

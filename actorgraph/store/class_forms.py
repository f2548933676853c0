"""The stored form of enums, named tuples, dataclasses and Structs: a class name, then fields by name."""

import dataclasses
from collections.abc import Callable, Collection
from copy import copy
from enum import Enum, Flag
from functools import cached_property
from types import MemberDescriptorType
from typing import Any, NamedTuple

import msgspec

from actorgraph.store.class_names import ClassName, MisfitError, UnknownClassError, find_class
from actorgraph.store.value_forms import Parts

Fields = dict[str, Any]
Splitter = Callable[[Any], Parts]


def find_named(name: Any) -> type:
    cls = find_class(name) if type(name) is str else None
    if cls is None:
        raise UnknownClassError
    return cls


class Family(NamedTuple):
    """One sort of data class. Its parts are a class name, a dict of fields, and whatever else it needs."""

    tag: int
    includes: Callable[[type], bool]
    splitter: Callable[[Any], Splitter]
    """Given a class, makes the function that splits its instances. That must not keep the class alive."""
    build: Callable[..., Any]
    """Takes the class, then the other parts."""
    find: Callable[[Any], type] = find_named


def refuse_unknown(stored: Collection[str], known: Collection[str]) -> None:
    for name in stored:
        if name not in known:
            raise MisfitError(f"the class has no field {name!r}")


def lacks_default(name: str) -> MisfitError:
    return MisfitError(f"the class has a new field {name!r} with no default")


def other_attributes(value: Any, fields: Collection[str]) -> Fields:
    """What an instance holds besides its fields, less what it can work out again."""
    return {
        name: item
        for name, item in getattr(value, "__dict__", {}).items()
        if name not in fields
        and name != "__orig_class__"
        and not isinstance(getattr(type(value), name, None), cached_property)
    }


def _with_others(parts: Parts, others: Fields) -> Parts:
    return [*parts, others] if others else parts


def _restore_others(value: Any, others: Fields | None) -> Any:
    if others:
        vars(value).update(others.items())
    return value


def _enum_splitter(cls: type[Enum]) -> Splitter:
    name = ClassName(cls)

    def split(member: Enum) -> Parts:
        # A combination of flags, or a member made by `_missing_`, has no name to look up.
        named = not isinstance(member, Flag) and type(member).__members__.get(member._name_) is member
        return [name.claim(), {"name": member._name_} if named else {"value": member._value_}]

    return split


def _build_enum(cls: type[Enum], fields: Fields) -> Enum:
    if "value" in fields:
        return cls(fields["value"])
    if fields["name"] not in cls.__members__:
        raise MisfitError(f"the enum has no member {fields['name']!r}")
    return cls[fields["name"]]


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults")


def _named_tuple_splitter(cls: Any) -> Splitter:
    name, names = ClassName(cls), cls._fields
    return lambda value: _with_others(
        [name.claim(), dict(zip(names, tuple.__iter__(value), strict=True))], other_attributes(value, ())
    )


def _build_named_tuple(cls: Any, fields: Fields, others: Fields | None = None) -> Any:
    refuse_unknown(fields, cls._fields)
    known = cls._field_defaults | fields
    for name in cls._fields:
        if name not in known:
            raise lacks_default(name)
    return _restore_others(tuple.__new__(cls, [known[name] for name in cls._fields]), others)


def _dataclass_splitter(cls: Any) -> Splitter:
    if any("__new__" in vars(base) and base.__module__ in _NATIVE for base in cls.__mro__[:-1]):
        raise MisfitError("it inherits from a built-in type, whose contents are not fields")
    name = ClassName(cls)
    names = frozenset(field.name for field in dataclasses.fields(cls))
    slots = [
        slot
        for base in reversed(cls.__mro__)
        for slot, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]

    def split(value: Any) -> Parts:
        state = getattr(value, "__dict__", {})
        if slots:
            state = state | {slot: getattr(value, slot) for slot in slots if hasattr(value, slot)}
        if names.issuperset(state):
            return [name.claim(), state]
        others = other_attributes(value, names) | {k: state[k] for k in slots if k in state and k not in names}
        return _with_others([name.claim(), {k: item for k, item in state.items() if k in names}], others)

    return split


_NATIVE = ("builtins", "collections", "datetime", "decimal", "array", "types")


def _build_dataclass(cls: Any, fields: Fields, others: Fields | None = None) -> Any:
    declared = {field.name: field for field in dataclasses.fields(cls)}
    refuse_unknown(fields, declared)
    state = fields | others if others else fields
    for name, field in declared.items():
        if name not in state:
            _add_default(cls, field, state)
    value = object.__new__(cls)
    for name, item in state.items():
        # Neither way runs the class's own `__setattr__` or its properties.
        slot = getattr(cls, name, None)
        if type(slot) is MemberDescriptorType:
            slot.__set__(value, item)
        else:
            vars(value)[name] = item
    return value


def _add_default(cls: type, field: dataclasses.Field[Any], state: Fields) -> None:
    member = next((vars(base)[field.name] for base in cls.__mro__ if field.name in vars(base)), None)
    if hasattr(member, "__set__") and type(member) is not MemberDescriptorType:
        return  # A descriptor keeps its value under another name.
    if info := getattr(cls, "__pydantic_fields__", {}).get(field.name):
        state[field.name] = pydantic_default(field.name, info, state)
    elif field.default is not dataclasses.MISSING:
        state[field.name] = field.default
    elif field.default_factory is not dataclasses.MISSING:
        state[field.name] = field.default_factory()
    elif field.init:
        raise lacks_default(field.name)


def pydantic_default(name: str, info: Any, state: Fields) -> Any:
    if info.is_required():
        raise lacks_default(name)
    return info.get_default(call_default_factory=True, validated_data=state)


def _struct_splitter(cls: type[msgspec.Struct]) -> Splitter:
    name, names, has_hook = ClassName(cls), cls.__struct_fields__, hasattr(cls, "__post_init__")

    def split(value: msgspec.Struct) -> Parts:
        fields = msgspec.structs.asdict(value)
        if has_hook:
            _check_hook_accepts(type(value), fields)
        return _with_others([name.claim(), fields], other_attributes(value, names))

    return split


def _check_hook_accepts(cls: type[msgspec.Struct], fields: Fields) -> None:
    try:
        _build_struct(cls, fields)
    except Exception as error:
        raise MisfitError(f"its __post_init__, which loading must run, refuses it ({error!r})") from error


def _build_struct(cls: type[msgspec.Struct], fields: Fields, others: Fields | None = None) -> Any:
    refuse_unknown(fields, cls.__struct_fields__)
    if not hasattr(cls, "__post_init__"):
        return _restore_others(cls(**fields), others)
    # msgspec makes no instance without running the hook, so it gets copies and its changes are undone.
    value = cls(**{name: copy(item) for name, item in fields.items()})
    for name, item in fields.items():
        msgspec.structs.force_setattr(value, name, item)
    return _restore_others(value, others)


ENUMS = Family(64, lambda cls: issubclass(cls, Enum), _enum_splitter, _build_enum)
NAMED_TUPLES = Family(65, _is_named_tuple, _named_tuple_splitter, _build_named_tuple)
DATACLASSES = Family(66, dataclasses.is_dataclass, _dataclass_splitter, _build_dataclass)
STRUCTS = Family(67, lambda cls: issubclass(cls, msgspec.Struct), _struct_splitter, _build_struct)

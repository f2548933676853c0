"""The stored form of pydantic's models and values, and of LangChain's messages. Both are optional."""

import operator
import sys
from datetime import timedelta, timezone
from functools import cache, reduce
from importlib import import_module
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from actorgraph.state.kinds import is_model
from actorgraph.store.class_forms import (
    DATACLASSES,
    ENUMS,
    NAMED_TUPLES,
    STRUCTS,
    Family,
    Fields,
    Splitter,
    find_named,
    other_attributes,
    pydantic_default,
    refuse_unknown,
)
from actorgraph.store.class_names import ClassName, UnknownClassError, find_class, loaded_class, name_of
from actorgraph.store.value_forms import FORMS, Parts, expect

_MESSAGES = "langchain_core.messages"
_set = object.__setattr__


def _extends(cls: type, module: str, name: str) -> bool:
    base = loaded_class(module, name)
    return base is not None and base in cls.__mro__


def _model_splitter(cls: Any) -> Splitter:
    name, names, generic = ClassName(cls), frozenset(cls.model_fields), _describe_generic(cls)

    def split(model: Any) -> Parts:
        stored_name = [name.claim(), *generic] if generic else name.claim()
        return [stored_name, *_model_parts(model, names)]

    return split


def _model_parts(model: Any, names: frozenset[str]) -> Parts:
    fields, others = model.__dict__, None
    if not names.issuperset(fields):
        others = other_attributes(model, names | {"__pydantic_private__"})
        fields = {name: item for name, item in fields.items() if name in names}
    # Most models set every field, so the shorter list is of those that differ from that.
    unset = sorted(model.__pydantic_fields_set__.symmetric_difference(fields))
    return [fields, unset, model.__pydantic_extra__, model.__pydantic_private__, others]


def _build_model(
    cls: Any, fields: Fields, unset: list[str], extra: Fields | None, private: Fields | None, others: Any
) -> Any:
    expect([unset, extra or {}, private or {}, others or {}], list, dict, dict, dict)
    given = fields.keys() ^ unset
    if fields.keys() != cls.model_fields.keys():
        fields, extra = _fit_fields(cls, fields, extra)
    if extra is None and cls.model_config.get("extra") == "allow":
        extra = {}
    if cls.__private_attributes__:
        private = _fit_private(cls, private or {})
    model = object.__new__(cls)
    _set(model, "__dict__", fields | others if others else fields)
    _set(model, "__pydantic_fields_set__", given)
    # A root model has no slots for these two, and reads None from its class.
    if not cls.__pydantic_root_model__:
        _set(model, "__pydantic_extra__", extra)
    if not cls.__pydantic_root_model__ or private is not None:
        _set(model, "__pydantic_private__", private)
    return model


def _fit_fields(cls: Any, fields: Fields, extra: Fields | None) -> tuple[Fields, Fields | None]:
    """Sort stored values into the fields and extras of a class that has changed."""
    allows_extra = cls.model_config.get("extra") == "allow"
    rest = fields | (extra or {})
    if not allows_extra:
        refuse_unknown(rest, cls.model_fields)
    fitted: Fields = {}
    for name, info in cls.model_fields.items():
        fitted[name] = rest.pop(name) if name in rest else pydantic_default(name, info, fitted)
    return fitted, rest if allows_extra else None


def _fit_private(cls: Any, private: Fields) -> Fields:
    undefined = sys.modules["pydantic_core"].PydanticUndefined
    for name, attribute in cls.__private_attributes__.items():
        if name in private:
            continue
        if attribute.default_factory is not None:
            private[name] = attribute.default_factory()
        elif attribute.default is not undefined:
            private[name] = attribute.get_default()
    return private


# `Box[int]` exists only once something has written it, so it is stored as `Box` and a description of `int`.
_PLAIN_TYPES: dict[str, Any] = {
    name_of(cls): cls
    for cls in (NoneType, bool, int, float, str, bytes, list, dict, object, *(form.cls for form in FORMS))
} | {"Any": Any, "...": ...}


def _describe_generic(cls: Any) -> Parts:
    generic = cls.__pydantic_generic_metadata__
    if generic["origin"] is None:
        return []
    try:
        described: Parts = _describe_type(cls)
        if _find_type(described) is cls:
            return described
    except UnknownClassError:
        pass
    return [ClassName(generic["origin"]).claim()]


def _describe_type(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal and all(type(each) in (str, int, bool, NoneType) for each in arguments):
        return ["Literal", *arguments]
    if origin in (Union, UnionType):
        return ["Union", *map(_describe_type, arguments)]
    if isinstance(hint, type) and is_model(hint):
        generic = hint.__pydantic_generic_metadata__  # type: ignore[attr-defined]
        origin, arguments = generic["origin"], generic["args"]
    if origin is not None:
        return [_describe_type(origin), *map(_describe_type, arguments)]
    for name, plain in _PLAIN_TYPES.items():
        if plain is (NoneType if hint is None else hint):
            return name
    if not isinstance(hint, type):
        raise UnknownClassError
    return ClassName(hint).claim()


def _find_type(described: Any) -> Any:
    if type(described) is str:
        if described in _PLAIN_TYPES:
            return _PLAIN_TYPES[described]
        cls = find_named(described)
        if family_of(cls) is None and not hasattr(cls, "__required_keys__"):  # Or a TypedDict.
            raise UnknownClassError
        return cls
    if type(described) is not list or len(described) < 2 or type(described[0]) is not str:
        raise UnknownClassError
    head, *rest = described
    if head == "Literal":
        return Literal[tuple(rest)]
    arguments = tuple(map(_find_type, rest))
    if head == "Union":
        return reduce(operator.or_, arguments)
    return _find_type(head)[arguments if len(arguments) > 1 else arguments[0]]


def _find_model(stored_name: Any) -> type:
    if type(stored_name) is not list:
        return find_named(stored_name)
    name, origin, *arguments = stored_name
    if arguments:
        return _find_type([origin, *arguments])  # type: ignore[no-any-return]
    made: list[type] = type.__subclasses__(find_named(origin))
    return next((cls for cls in made if name_of(cls) == name), None) or find_named(name)


def _is_url(cls: type) -> bool:
    return _extends(cls, "pydantic.networks", "AnyUrl")


def _url_splitter(cls: type) -> Splitter:
    name = ClassName(cls)
    return lambda url: [name.claim(), {"url": str(url)}]


def _offset_class() -> type | None:
    """The time zone of every datetime that pydantic parses."""
    return loaded_class("pydantic_core", "TzInfo")


def _build_offset(cls: Any, fields: Fields) -> Any:
    seconds = fields["seconds"]
    return timezone(timedelta(seconds=seconds)) if cls is timezone else cls(seconds)


class _MessageLayout(NamedTuple):
    blanks: Fields
    """Every field in order, with the default that need not be stored, or else `_NO_BLANK`."""
    containers: tuple[tuple[str, type], ...]
    required: frozenset[str]
    """The fields with no blank."""


_NO_BLANK = object()
_found_messages: set[type] = set()


@cache
def _message_layout(cls: Any) -> _MessageLayout:
    blanks: Fields = {}
    for name, info in cls.model_fields.items():
        if info.default_factory in (list, dict):
            blanks[name] = info.default_factory()
        else:
            blanks[name] = info.default if type(info.default) in (str, NoneType) else _NO_BLANK
    return _MessageLayout(
        blanks,
        tuple((name, type(blank)) for name, blank in blanks.items() if type(blank) in (list, dict)),
        frozenset(name for name, blank in blanks.items() if blank is _NO_BLANK),
    )


def _is_langchain_message(cls: type) -> bool:
    """Whether this is one of the classes that LangChain exports. Their subclasses are ordinary models."""
    if cls in _found_messages:
        return True
    return (
        cls.__module__.startswith(f"{_MESSAGES}.")
        and _extends(cls, f"{_MESSAGES}.base", "BaseMessage")
        and cls.__name__ in sys.modules[_MESSAGES].__all__
        and find_class(name_of(cls)) is cls
    )


def _message_splitter(cls: Any) -> Splitter:
    name, blanks = cls.__name__, _message_layout(cls).blanks
    names = frozenset(blanks)

    def split(message: Any) -> Parts:
        state, fields_set = message.__dict__, message.__pydantic_fields_set__
        given, derived = {}, {}
        for field, item in state.items():
            if field in fields_set:
                given[field] = item
            elif item is not (blank := blanks.get(field, _NO_BLANK)) and (
                type(item) is not type(blank) or item != blank
            ):
                derived[field] = item
        usual = len(given) == len(fields_set) and names.issuperset(state)
        if not usual or message.__pydantic_extra__ != {} or message.__pydantic_private__ is not None:
            return [name, *_model_parts(message, names)]
        return [name, given, derived] if derived else [name, given]

    return split


@cache  # Only names that are found are kept, and there are a dozen of those.
def _find_message(name: str) -> type:
    if not name.endswith(("Message", "MessageChunk")):
        raise UnknownClassError
    try:
        messages = import_module(_MESSAGES)
    except ImportError:
        raise UnknownClassError from None
    cls = getattr(messages, name) if name in messages.__all__ else None
    if not isinstance(cls, type) or not _is_langchain_message(cls):
        raise UnknownClassError
    _found_messages.add(cls)
    return cls


def _build_message(cls: Any, given: Fields, *rest: Any) -> Any:
    if len(rest) > 1:
        return _build_model(cls, given, *rest)
    blanks, containers, required = _message_layout(cls)
    stored = given | rest[0] if rest else given
    state = blanks | stored
    extra: Fields | None = {}
    if len(state) == len(blanks) and required <= stored.keys():
        for name, container in containers:
            if name not in stored:
                state[name] = container()
    else:
        state, extra = _fit_fields(cls, stored, None)
    message = object.__new__(cls)
    _set(message, "__dict__", state)
    _set(message, "__pydantic_fields_set__", set(given))
    _set(message, "__pydantic_extra__", extra)
    _set(message, "__pydantic_private__", None)
    return message


MESSAGES = Family(69, _is_langchain_message, _message_splitter, _build_message, _find_message)
MODELS = Family(68, is_model, _model_splitter, _build_model, _find_model)
URLS = Family(70, _is_url, _url_splitter, lambda cls, fields: cls(*expect([fields["url"]], str)))
OFFSETS = Family(
    71,
    lambda cls: cls is timezone or cls is _offset_class(),
    lambda cls: lambda zone: ["TzInfo", {"seconds": int(zone.utcoffset(None).total_seconds())}],
    _build_offset,
    lambda name: _offset_class() or timezone,  # Without pydantic, an equal zone serves.
)
FAMILIES = (ENUMS, NAMED_TUPLES, MESSAGES, MODELS, STRUCTS, DATACLASSES, URLS, OFFSETS)


def family_of(cls: type) -> Family | None:
    return next((family for family in FAMILIES if family.includes(cls)), None)

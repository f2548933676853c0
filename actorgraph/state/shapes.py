"""Reads a schema class: its keys, their channels and defaults, and how to make an instance."""

import dataclasses
import inspect
from collections import abc
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from actorgraph.errors import GraphConfigError
from actorgraph.state.channels import Channel, Values, channel_for
from actorgraph.state.copies import copy
from actorgraph.state.kinds import is_model
from actorgraph.state.layouts import Layouts
from actorgraph.state.lending import lend, lend_dict

ROOT = "__root__"
"""The one key of a state that is a single value."""

_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    abc.Set: set,
    abc.MutableSet: set,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    """One schema class. `channels` has None for a key that declares no rule."""

    cls: Any
    kind: Literal["dict", "record", "model", "root"]
    hints: dict[str, Any]
    channels: dict[str, Channel | None]
    defaults: dict[str, Callable[[], Any]]

    def build(self, view: Values, layouts: Layouts | None) -> Any:
        """What a node that declares this class is handed: an instance, with private copies in it."""
        if self.kind == "root":
            return lend(view.get(ROOT), layouts, ROOT)
        given = {key: view[key] for key in self.hints if key in view}
        if self.kind == "dict":
            return lend_dict(given, layouts)
        if self.kind == "model":
            return self.validated(copy(given))
        return self.cls(**{key: lend(value, layouts, key) for key, value in given.items()})

    def is_unset(self, key: str, value: Any) -> bool:
        """Whether `value` is the None that a reducer key has by default, which is nothing to fold."""
        channel, default = self.channels[key], self.defaults.get(key)
        return value is None and bool(channel and channel.reduces and default and default() is None)

    @cached_property
    def runs_code(self) -> bool:
        """Whether validating a model may call a validator or a hook, which could change what it is given."""
        parts = [self.cls.__pydantic_core_schema__]
        while parts:
            part = parts.pop()
            if isinstance(part, dict) and (part.get("function") or part.get("post_init") or part.get("custom_init")):
                return True
            parts += part.values() if isinstance(part, dict) else part if isinstance(part, list | tuple) else ()
        return False

    def validated(self, values: Values) -> Any:
        return self.cls.model_validate(values, by_name=True)

    def classes(self) -> Iterator[type]:
        """The classes that the annotations name, however deep."""
        pending, seen = [self.cls, *self.hints.values()], set()
        while pending:
            hint = pending.pop()
            pending.extend(get_args(hint))
            if isinstance(hint, type) and hint not in seen:
                seen.add(hint)
                yield hint
                if has_fields(hint):
                    pending.extend(_annotations(hint))


def has_fields(cls: Any) -> bool:
    """Whether `cls` is a TypedDict, dataclass, Struct or pydantic model."""
    return isinstance(cls, type) and (
        hasattr(cls, "__total__") or dataclasses.is_dataclass(cls) or issubclass(cls, msgspec.Struct) or is_model(cls)
    )


@lru_cache(maxsize=256)
def _shape_of_class(cls: Any) -> Shape:
    if is_model(cls):
        fields = cls.model_fields
        hints = {name: field.rebuild_annotation() for name, field in fields.items()}
        optional = {name: field for name, field in fields.items() if not field.is_required()}
        defaults: dict[str, Callable[[], Any]] = {
            name: partial(field.get_default, call_default_factory=True, validated_data={})
            for name, field in optional.items()
        }
        return _shape(cls, "model", hints, defaults)
    try:
        hints = get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise GraphConfigError(
            f"the annotations of {cls.__name__} cannot be read: {error}.\n"
            "Define that name at the top level of the module, so that its reducers can be found."
        ) from error
    if hasattr(cls, "__total__"):
        return _shape(cls, "dict", hints, {})
    declared: Any = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else msgspec.structs.fields(cls)
    declared = [field for field in declared if getattr(field, "init", True)]
    defaults = {field.name: maker for field in declared if (maker := _default_maker(field))}
    return _shape(cls, "record", {field.name: hints[field.name] for field in declared}, defaults)


def shape_of(cls: Any) -> Shape:
    if has_fields(cls):
        return _shape_of_class(cls)
    # Annotated is no class from Python 3.13 on.
    if get_origin(cls) is not Annotated and not isinstance(get_origin(cls) or cls, type):
        raise GraphConfigError(
            f"{cls!r} is not a state schema.\n"
            "Pass a TypedDict, dataclass, Struct or pydantic class, or Annotated[list, reducer]."
        )
    if has_fields(get_origin(cls)):
        return _shape_of_class(get_origin(cls))
    if inspect.isclass(cls) and inspect.get_annotations(cls):
        return _shape(cls, "dict", get_type_hints(cls, include_extras=True), {})
    return _shape(cls, "root", {ROOT: cls}, {})


def _shape(cls: Any, kind: Any, hints: dict[str, Any], defaults: dict[str, Callable[[], Any]]) -> Shape:
    channels = {key: _declared_channel(key, hint, key in defaults) for key, hint in hints.items()}
    return Shape(cls, kind, hints, channels, defaults)


def _annotations(cls: Any) -> list[Any]:
    try:
        return list(_shape_of_class(cls).hints.values())
    except GraphConfigError:
        return []  # A nested class is only searched for more classes; it declares no channel.


def _default_maker(field: Any) -> Callable[[], Any] | None:
    absent = (dataclasses.MISSING, msgspec.NODEFAULT)
    if not any(field.default_factory is each for each in absent):
        return field.default_factory  # type: ignore[no-any-return]
    return None if any(field.default is each for each in absent) else partial(copy, field.default)


def _is_qualified(hint: Any) -> bool:
    # By name, since before Python 3.13 only typing_extensions has ReadOnly.
    return getattr(get_origin(hint), "_name", None) in ("Required", "NotRequired", "ReadOnly")


def bare_type(hint: Any) -> Any:
    """`hint` without `Annotated` and a TypedDict's qualifiers around it."""
    while get_origin(hint) is Annotated or _is_qualified(hint):
        hint = get_args(hint)[0]
    return hint


def _declared_channel(key: str, hint: Any, has_default: bool) -> Channel | None:
    while _is_qualified(hint):
        hint = get_args(hint)[0]
    for extra in reversed(getattr(hint, "__metadata__", ())):
        if channel := checked_channel(key, extra, hint, has_default):
            return channel
    if get_origin(union := bare_type(hint)) in (Union, UnionType):  # As in Optional[Annotated[list, add]].
        return next(filter(None, (_declared_channel(key, each, has_default) for each in get_args(union))), None)
    return None


def checked_channel(key: str, rule: Any, hint: Any = None, has_default: bool = False) -> Channel | None:
    """`channel_for`, starting from the empty value of `hint`, and refusing a reducer of the wrong arity."""
    if is_langgraphs(rule) and not inspect.isfunction(rule):
        raise _foreign_rule(key, rule)
    if inspect.isfunction(rule):
        try:
            inspect.signature(rule).bind(None, None)
        except TypeError:
            raise GraphConfigError(
                f"the reducer of {key!r} must take two arguments, the value and the write, "
                f"but it takes {inspect.signature(rule)}."
            ) from None
    return channel_for(rule, _empty_maker(bare_type(hint), has_default))


def is_langgraphs(value: Any) -> bool:
    """Whether a class or an instance comes from an import that was not changed."""
    return (value if isinstance(value, type) else type(value)).__module__.startswith("langgraph.")


def _foreign_rule(key: str, rule: Any) -> GraphConfigError:
    cls = rule if isinstance(rule, type) else type(rule)
    is_managed = ".managed" in cls.__module__
    remedy = "Read runtime.remaining_steps in the node." if is_managed else "Use actorgraph's channel, or a reducer."
    return GraphConfigError(f"{key!r} is annotated with LangGraph's {cls.__name__}. {remedy}")


def _empty_maker(hint: Any, has_default: bool) -> Callable[[], Any] | None:
    cls = get_origin(hint) or hint
    cls = _CONCRETE.get(cls, cls)
    # Where a default is the start, an input replaces it: it is not folded into a zero.
    if not isinstance(cls, type) or (has_default and cls not in (list, dict, set)):
        return None
    try:
        cls()
    except Exception:
        return None
    return cls

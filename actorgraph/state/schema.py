"""A graph's state: every key with its channel, and what one step's writes make of the values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from actorgraph.errors import GraphConfigError, InvalidUpdateError, nearest
from actorgraph.state.channels import (
    Channel,
    EphemeralValue,
    LastValue,
    Messages,
    NamedBarrierValue,
    Reduced,
    UntrackedValue,
    Values,
)
from actorgraph.state.copies import copy, copy_state
from actorgraph.state.kinds import fields_of
from actorgraph.state.layouts import Layouts, extend_layout
from actorgraph.state.lending import lend, lend_dict, teach_yaml
from actorgraph.state.shapes import ROOT, Shape, bare_type, checked_channel, shape_of

Reader = Callable[[Values, Layouts | None], Any]
"""Makes what a node or router is handed out of the state's view."""
Writes = tuple[str, Values]
"""One update, with the name of the node that made it."""

_LAST_VALUE = LastValue()


class Schema:
    """Immutable. `values` below are as written and stored; a `view` is the same as nodes see it."""

    def __init__(
        self,
        state: Any = None,
        input: Any = None,
        output: Any = None,
        *,
        others: Iterable[Any] = (),
        rules: Mapping[str, Any] | None = None,
        strict: bool | None = None,
    ) -> None:
        teach_yaml()
        self.rules, self.others, self.strict_channels = dict(rules or {}), tuple(others), strict
        self.state = None if state is None or (state is dict and rules) else shape_of(state)
        self.input = self.state if input is None else shape_of(input)
        self.output = self.state if output is None else shape_of(output)
        shapes = (self.state, self.input, self.output, *map(shape_of, self.others))
        self.shapes = [shape for shape in dict.fromkeys(shapes) if shape]
        self.is_root = self.state is not None and self.state.kind == "root"
        self.channels = self._gather_channels()
        self.is_strict = bool(self.channels) and (self.state is not None if strict is None else strict)
        self.ephemeral = self._keys_of(EphemeralValue)
        self.untracked = self._keys_of(UntrackedValue)
        self._hidden = frozenset(map(NamedBarrierValue.seen_key, self._keys_of(NamedBarrierValue)))
        self._model = self.state if self.state and self.state.kind == "model" else None
        self.has_view = self._model is not None or bool(self._hidden)
        special = {key for key, channel in self.channels.items() if type(channel) is not LastValue}
        plain = frozenset(self.channels.keys() - special - {ROOT})
        self.all_plain = plain.issuperset if self.is_strict else frozenset(special).isdisjoint
        """Whether each of some keys is known, and simply holds what was last written."""
        defaults = self.state.defaults if self.state else {}
        self.defaults = {
            key: make for key, make in defaults.items() if self.channels[key].reduces and make() is not None
        }
        self._empties = {
            key: channel.empty for key, channel in self.channels.items() if channel.empty and key not in defaults
        }
        self._output_keys = self._keys_shown(self.output)
        self.input_keys = self._keys_shown(self.input)
        declared = {None: self.state} | {cls: shape_of(cls) for cls in self.others}
        declared |= {shape.cls: shape for shape in self.shapes}
        self.readers = {cls: self._make_reader(shape) for cls, shape in declared.items()}
        """By the class that a function declares, or None, what makes the state that it is handed."""

    def _gather_channels(self) -> dict[str, Channel]:
        declared: dict[str, Channel | None] = {}
        for shape in self.shapes:
            for key, channel in shape.channels.items():
                earlier = declared.get(key)
                if earlier and channel and earlier.name != channel.name:
                    raise GraphConfigError(
                        f"{key!r} has two channels, {earlier.name} and {channel.name}. Give it the same one."
                    )
                declared[key] = earlier or channel
        hints, defaults = (self.state.hints, self.state.defaults) if self.state else ({}, {})
        for key, rule in self.rules.items():
            if self.state and key not in declared and self.strict_channels is not False:
                raise GraphConfigError(f"add_reducer names {key!r}, which the state lacks. {nearest(key, declared)}")
            declared[key] = checked_channel(key, rule, hints.get(key), key in defaults)
            if declared[key] is None:
                raise GraphConfigError(f"{rule!r}, given for {key!r}, is no channel or two-argument function.")
        return {key: channel or _LAST_VALUE for key, channel in declared.items()}

    def _keys_of(self, kind: type[Channel]) -> frozenset[str]:
        return frozenset(key for key, channel in self.channels.items() if isinstance(channel, kind))

    def _keys_shown(self, shape: Shape | None) -> dict[str, Any] | None:
        """The keys that `shape` lets through; None for all of them."""
        return None if shape is None or (shape is self.state and not self.is_strict) else shape.hints

    def extended(self, others: Iterable[Any], rules: Mapping[str, Any]) -> "Schema":
        """This schema with the keys of more classes, and more reducers."""
        known = {shape.cls for shape in self.shapes}
        added = [cls for cls in dict.fromkeys(others) if cls not in known]
        if not added and not rules:
            return self
        state, input, output = (shape and shape.cls for shape in (self.state, self.input, self.output))
        others, rules = (*self.others, *added), {**self.rules, **rules}
        return Schema(state, input, output, others=others, rules=rules, strict=self.strict_channels)

    def channel(self, key: str) -> Channel:
        return self.channels.get(key, _LAST_VALUE)

    def knows(self, key: str) -> bool:
        return not self.is_strict or key in self.channels or key in self._hidden

    def _make_reader(self, shape: Shape | None) -> Reader:
        if shape is None:
            return lend_dict
        if shape.kind == "dict":
            sees_all = len(shape.hints) == len(self.channels) if self.is_strict else shape is self.state
            return lend_dict if sees_all and not self._model else shape.build
        if shape is self._model:
            return partial(_lend_model, shape)
        return shape.build

    def started(self, values: Values) -> Values:
        """`values` with an empty value for each reducer key that has none yet."""
        if self._empties.keys() <= values.keys():
            return values
        return {**{key: make() for key, make in self._empties.items()}, **values}

    def reduce(
        self,
        before: Values,
        updates: Sequence[Writes],
        step: int,
        layouts: Layouts | None = None,
        *,
        expire: bool = True,
    ) -> Values:
        """The values after one step's updates, given in merge order."""
        values = before.copy()
        if expire and self.ephemeral:
            for key in self.ephemeral:
                values.pop(key, None)
        by_key: dict[str, list[Any]] = {}
        for _, update in updates:
            for key, written in update.items():
                if key in by_key:
                    by_key[key].append(written)
                else:
                    by_key[key] = [written]
        for key, writes in by_key.items():
            channel = self.channels.get(key, _LAST_VALUE)
            if channel.one_writer and len(writes) > 1:
                raise _conflict(key, updates, step)
            try:
                channel.apply(values, key, writes)
            except Exception as error:
                writers = list(map(repr, dict.fromkeys(_writers(key, updates))))
                who = ", ".join(writers[:5]) + (" and others" if writers[5:] else "")
                error.add_note(f"While merging what {who} wrote to {key!r} in step {step}.")
                raise
            if layouts and key in layouts and channel.appends(writes):
                extend_layout(layouts, key, before.get(key), values[key])
        return values

    def view(self, values: Values) -> Values:
        """The values as nodes see them. A pydantic state is validated here, so before it is stored."""
        if self._hidden:
            values = {key: value for key, value in values.items() if key not in self._hidden}
        if self._model is None:
            return values
        given = {key: values[key] for key in self._model.hints if key in values}
        # A history may mix LangChain messages and dicts, which no annotation of it would admit.
        histories = {key: given[key] for key in given if isinstance(self.channels[key], Messages)}
        checked: Values = given | {key: [] for key in histories}
        model = self._model.validated(copy(checked) if self._model.runs_code else checked)
        return {**values, **fields_of(model), **histories, _PRIVATE: model.__pydantic_private__}

    def shown(self, values: Values, *, everything: bool = False) -> Values:
        """The held values of the output schema's keys, or of all keys, in declared order."""
        keys = (self.channels if self.is_strict else None) if everything else self._output_keys
        if keys is None:
            return {key: value for key, value in values.items() if key not in self._hidden}
        return {key: values[key] for key in keys if key in values}

    def export(
        self, values: Values, layouts: Layouts | None = None, *, everything: bool = False, lazily: bool = False
    ) -> Any:
        """A private copy of the state, for a caller."""
        if self.is_root:
            return (lend if lazily else copy)(values.get(ROOT))
        shown = self.shown(values, everything=everything)
        if lazily:
            return lend_dict(shown)
        return copy(shown) if layouts is None else copy_state(shown, layouts)

    def check_types(self, values: Values) -> None:
        """Raise unless `values` has every required key, with values of the declared types."""
        if self.state is None or self._model:
            self.view(values)
            return
        shape = self.state
        required = getattr(shape.cls, "__required_keys__", shape.hints.keys() - shape.defaults.keys())
        if missing := sorted(key for key in required if key not in values and not self.channels[key].reduces):
            raise InvalidUpdateError(f"the state lacks {', '.join(map(repr, missing))}.")
        for key in shape.hints.keys() & values.keys():
            try:
                msgspec.convert(values[key], bare_type(shape.hints[key]))
            except msgspec.ValidationError as error:
                raise InvalidUpdateError(f"{key!r} has the wrong type: {error}.") from None
            except (TypeError, NameError):
                continue  # msgspec cannot express this annotation, such as a union of two classes.

    def both_reduce(self, other: "Schema", key: str) -> bool:
        """Whether a write to `key` is a change, not a value, in both schemas."""
        return isinstance(self.channel(key), Reduced) and isinstance(other.channel(key), Reduced)


_PRIVATE = "__pydantic_private__"


def _lend_model(shape: Shape, view: Values, layouts: Layouts | None) -> Any:
    """An instance of an already validated model."""
    model = object.__new__(shape.cls)
    model.__dict__.update({key: lend(view[key], layouts, key) for key in shape.hints})
    allows_extra = shape.cls.model_config.get("extra") == "allow"
    object.__setattr__(model, "__pydantic_fields_set__", set(shape.hints))
    object.__setattr__(model, "__pydantic_extra__", {} if allows_extra else None)
    object.__setattr__(model, _PRIVATE, copy(view.get(_PRIVATE)))
    return model


def _writers(key: str, updates: Sequence[Writes]) -> list[str]:
    return [node for node, update in updates if key in update]


def _conflict(key: str, updates: Sequence[Writes], step: int) -> InvalidUpdateError:
    one, other, *_ = _writers(key, updates)
    who = f"node {one!r} wrote {key!r} twice" if one == other else f"nodes {one!r} and {other!r} both wrote {key!r}"
    return InvalidUpdateError(
        f"{who} in step {step}, and {key!r} holds one value.\n"
        "Give it a reducer, such as Annotated[list, operator.add], or write it from one node."
    )

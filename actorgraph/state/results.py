"""Turns whatever a node returned into writes that the runtime owns, and orders about where to go."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from actorgraph.commands import START, Command, Overwrite, Send
from actorgraph.errors import InvalidUpdateError, nearest
from actorgraph.state.channels import Appended, Channel, LastValue, Reduced, Values
from actorgraph.state.copies import Memo, copy
from actorgraph.state.kinds import ATOMS, fields_of, is_model
from actorgraph.state.lending import LentDict, lend, take_in
from actorgraph.state.sameness import same
from actorgraph.state.schema import Schema
from actorgraph.state.shapes import ROOT, has_fields, is_langgraphs, shape_of

NOTHING: Any = object()
_OVERWRITE = "__overwrite__"
"""The one key of a dict that stands for `Overwrite`, where updates arrive as JSON."""


class Result(Struct):
    """What a finished task asks of the barrier."""

    writes: tuple[Values, ...] = ()
    goto: tuple[str | Send, ...] = ()
    route: tuple[str, ...] = ()
    parent: tuple[Command[Any], ...] = ()
    follow_edges: bool = True
    """False after a handler or a fallback, where only `goto` counts."""

    @property
    def is_directed(self) -> bool:
        """Whether it chooses what runs next, where the edges otherwise would."""
        return bool(self.goto or self.route) or not self.follow_edges

    def shown(self, schema: Schema) -> Any:
        """A private copy of the writes, as one update where they make one."""
        if len(self.writes) == 1:
            update = self.writes[0]
        else:
            update = {}
            for key, written in (entry for each in self.writes for entry in each.items()):
                if key in update and not (type(written) is type(update[key]) is list and _takes_lists(schema, key)):
                    return copy([{key: each[key]} for each in self.writes for key in each])
                update[key] = update[key] + written if key in update else written
        return lend(update.get(ROOT) if schema.is_root else update or None)


def read_result(schema: Schema, node: str, returned: Any, handed: Any, view: Values) -> Result:
    """`handed` is the state that the node got, made from `view`; NOTHING if it got a `Send`'s payload."""
    if type(returned) is dict and returned is not handed and schema.all_plain(returned):
        for value in returned.values():
            if type(value) not in ATOMS:
                break
        else:
            return Result((returned.copy(),))
    try:
        return _Reading(schema, node, handed, view).result(returned)
    except RecursionError:
        raise InvalidUpdateError(
            f"{_subject(node)} a value that is nested too deeply to copy. Keep it under 200 levels."
        ) from None


def read_input(schema: Schema, given: Any) -> Values:
    """The writes that a run's input makes."""
    writes = _input_writes(schema, given)
    if schema.all_plain(writes):
        return writes
    return {key: schema.channel(key).prepare_input(written) for key, written in writes.items()}


def _input_writes(schema: Schema, given: Any) -> Values:
    if schema.is_root:
        return _Reading(schema, START, NOTHING, {}).writes(given)
    if type(given) is not dict:
        _refuse_foreign(START, given)
    update = _as_mapping(given)
    if update is None or (update is not given and _is_unrelated(type(given), schema)):
        raise InvalidUpdateError(
            f"the input is a {type(given).__name__}. Pass a dict, or an instance of the state's class."
        )
    if schema.input_keys is not None and not update.keys() <= schema.input_keys.keys():
        if isinstance(given, Mapping):
            key = next(key for key in update if key not in schema.input_keys)
            raise InvalidUpdateError(
                f"the input has {key!r}, which is no key of the input schema. {nearest(key, schema.input_keys)}"
            )
        update = {key: value for key, value in update.items() if key in schema.input_keys}
    if schema.input and schema.input is not schema.state and schema.input.kind == "model":
        schema.input.validated(dict(update))
    return read_result(schema, START, update, NOTHING, {}).writes[0]


def _is_unrelated(cls: type, schema: Schema) -> bool:
    """Whether every field of an input's class would be dropped."""
    fields = shape_of(cls).hints
    return bool(fields and schema.input_keys and schema.input_keys.keys().isdisjoint(fields))


def _refuse_foreign(node: str, value: Any) -> None:
    name = type(value).__name__
    if name in ("Command", "Send", "Overwrite") and is_langgraphs(value):
        raise InvalidUpdateError(f"{_subject(node)} LangGraph's {name}. Import {name} from actorgraph.")


def as_targets(goto: Any) -> tuple[Any, ...]:
    """A `goto` or a router's answer, with payloads that the runtime owns. What they share is copied once."""
    memo: Memo = {}
    targets = goto if isinstance(goto, list | tuple | set | frozenset) else (goto,)
    return tuple([Send(each.node, take_in(each.arg, memo)) if type(each) is Send else each for each in targets])


def _takes_lists(schema: Schema, key: str) -> bool:
    """Whether two lists written to `key` mean the same as one that joins them."""
    channel = schema.channel(key)
    return channel.reduces and not isinstance(channel, Appended)


def _subject(node: str) -> str:
    return "the input has" if node == START else f"node {node!r} wrote"


def _as_mapping(update: Any) -> Mapping[str, Any] | None:
    if isinstance(update, Mapping):
        return update
    if not has_fields(type(update)):
        return None
    shape = shape_of(type(update))
    fields = {
        key: each for key, each in fields_of(update).items() if key in shape.hints and not shape.is_unset(key, each)
    }
    if is_model(type(update)):  # A None that nobody set would erase what the thread holds.
        return {key: each for key, each in fields.items() if each is not None or key in update.model_fields_set}
    return fields


def _is_own_attribute(cls: type, name: str) -> bool:
    """Whether the class itself may have set an attribute that is no key, so that it is no misspelling."""
    is_field = name in getattr(cls, "__dataclass_fields__", ())
    return is_field or name.startswith("_") or hasattr(cls, name) or hasattr(cls, "__post_init__") or is_model(cls)


class _Reading:
    def __init__(self, schema: Schema, node: str, handed: Any, view: Values) -> None:
        self.schema, self.node, self.handed, self.view = schema, node, handed, view
        self.further: list[Values] = []
        """Updates that follow the one being read, where a change to a key takes several writes."""

    def result(self, returned: Any) -> Result:
        if type(returned) is dict or (type(returned) not in (Command, Send) and not self._is_several(returned)):
            return Result() if returned is None else Result((self.writes(returned), *self.further))
        result = Result()
        writes: list[Values] = []
        for part in (returned,) if type(returned) in (Command, Send) else returned:
            if type(part) is Send:
                part = Command(goto=part)
            if type(part) is Command:
                part = self._obey(part, result)
            if part is not None:
                writes += (self.writes(part), *self.further)
                self.further.clear()
        result.writes = tuple(writes)
        return result

    def _is_several(self, returned: Any) -> bool:
        if type(returned) not in (list, tuple):
            return False
        return not self.schema.is_root or any(type(part) in (Command, Send) for part in returned)

    def _obey(self, command: Command[Any], result: Result) -> Any:
        """Add the command's orders to `result`, and return its update."""
        if command.resume is not None:
            raise InvalidUpdateError(
                f"node {self.node!r} returned Command(resume=...), which is an input. Pass it to invoke()."
            )
        if command.graph == Command.PARENT:
            update, goto = take_in(command.update), as_targets(command.goto)
            result.parent += (Command(update=update, goto=goto, route=command.route),)
            return None
        if command.graph is not None:
            raise InvalidUpdateError(f"Command(graph={command.graph!r}) must be None or Command.PARENT.")
        result.goto += as_targets(command.goto)
        result.route += as_targets(command.route)
        if not self.schema.is_root and type(command.update) in (list, tuple):
            return dict(command.update)
        return command.update

    def writes(self, update: Any) -> Values:
        is_state = update is self.handed
        if type(update) is not dict:
            _refuse_foreign(self.node, update)
        if self.schema.is_root:
            entries: Any = [(ROOT, update)]
            is_state = is_state and type(update) not in ATOMS
        elif type(update) is dict:
            entries = update.items()
        elif (mapping := _as_mapping(update)) is None:
            subject, verb = (
                ("the update has", "Pass") if self.node == START else (f"node {self.node!r} returned", "Return")
            )
            raise InvalidUpdateError(
                f"{subject} a {type(update).__name__}.\n{verb} a dict of the keys to write, a Command, or None."
            )
        elif type(mapping) is LentDict:
            entries = take_in(mapping).items()
        else:
            entries = fields_of(update).items() if is_state and mapping is not update else mapping.items()
        writes = {}
        for key, value in entries:
            channel = self.schema.channels.get(key) or self._undeclared(key, update)
            if type(channel) is LastValue and type(value) in ATOMS and not is_state:
                writes[key] = value
            elif channel:
                is_whole_value = is_state or (channel.reduces and self._was_handed(key, value))
                owned = value if type(update) is LentDict and key != ROOT else take_in(value)
                if (written := self._write(key, channel, owned, is_whole_value)) is not NOTHING:
                    writes[key] = written
        return writes

    def _undeclared(self, key: str, update: Any) -> Channel | None:
        """The channel of a key that the schema does not name; None if it is no write at all."""
        if self.schema.knows(key):
            return self.schema.channel(key)
        if update is self.handed and not isinstance(update, Mapping) and _is_own_attribute(type(update), key):
            return None
        hint = nearest(key, self.schema.channels)
        raise InvalidUpdateError(f"{_subject(self.node)} {key!r}, which is no key of the state. {hint}")

    def _was_handed(self, key: str, value: Any) -> bool:
        """Whether `value` is the very list or dict that the node was handed for `key`."""
        own = dict.get(self.handed, key) if isinstance(self.handed, dict) else getattr(self.handed, key, None)
        return own is value and isinstance(value, list | dict)

    def _write(self, key: str, channel: Channel, value: Any, is_whole_value: bool) -> Any:
        if type(value) is dict:
            if _OVERWRITE in value and len(value) == 1 and channel.reduces:
                value = Overwrite(value[_OVERWRITE])
        elif type(value) is not list and type(value) not in ATOMS:
            _refuse_foreign(self.node, value)
        if type(value) is Overwrite:
            prepared = channel.prepare(value.value)
            return Overwrite(prepared) if channel.reduces else prepared
        if is_whole_value and (before := self._before(key)) is not NOTHING:
            with suppress(RecursionError):  # A value that contains itself counts as changed.
                if same(before, value):
                    return NOTHING
            if isinstance(channel, Reduced):
                return self._difference(key, channel, before, value)
        return channel.prepare(value)

    def _before(self, key: str) -> Any:
        if key in self.view or not has_fields(type(self.handed)):
            return self.view.get(key, NOTHING)
        default = shape_of(type(self.handed)).defaults.get(key)
        return default() if default else NOTHING

    def _difference(self, key: str, channel: Reduced, before: Any, after: Any) -> Any:
        """The write that reduces `before` to `after`."""
        with suppress(Exception):  # The guess at a change may be nothing that this reducer takes.
            changes, expected = channel.changes(before, after)
            if changes and same(channel.fold(before, changes), expected):
                self.further += [{key: change} for change in changes[1:]]
                return changes[0]
        raise InvalidUpdateError(
            f"node {self.node!r} changed {key!r} in the state that it was handed and returned that, but "
            f"{key!r} has the reducer {channel.name}, so the new value could be the change or the result.\n"
            f"Return only the change, as {{{key!r}: change}}, or the result, as {{{key!r}: Overwrite(value)}}."
        )

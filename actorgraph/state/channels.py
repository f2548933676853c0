"""Channels: how the writes of one step become a key's next value."""

import copy as stdlib_copy
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, ClassVar

from actorgraph.commands import Overwrite
from actorgraph.errors import GraphConfigError, InvalidUpdateError, nearest
from actorgraph.state import reducers
from actorgraph.state.copies import copy
from actorgraph.state.kinds import ATOMS
from actorgraph.state.lending import lend, take_in
from actorgraph.state.messages import add_messages, as_messages, merge_messages
from actorgraph.state.purity import is_addition, reach_of
from actorgraph.state.reducers import Reducer
from actorgraph.state.sameness import same

Values = dict[str, Any]
_only_lists = {list}.issuperset
_PLAIN = ATOMS | {list, dict, set, tuple, frozenset}


class Channel:
    """The rule for one key."""

    one_writer = False
    """Whether two writes in one step are an error."""
    reduces: ClassVar[bool] = False
    """Whether a write is a change to the value, not the value."""
    empty: Callable[[], Any] | None = None
    """Makes the value that the key has before any write."""

    def __init__(self, value_type: Any = Any) -> None:
        """`value_type` only tells whoever reads the schema what the key holds."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def prepare(self, written: Any) -> Any:
        """Put a write in its final form, once, so that applying it twice gives one result."""
        return written

    def prepare_input(self, written: Any) -> Any:
        """The same, for a prepared write that a run's input makes."""
        return written

    def apply(self, values: Values, key: str, writes: list[Any]) -> None:
        """Set `values[key]`, leaving the object that it held unchanged."""
        values[key] = writes[-1]

    def appends(self, writes: list[Any]) -> bool:
        """Whether these writes surely only add to the end of a list."""
        return False


class LastValue(Channel):
    """Holds one value, which one task may write in a step. The default."""

    one_writer = True


class AnyValue(Channel):
    """Takes any number of writes in a step, and keeps the last in merge order."""


class _Overwriting(AnyValue):
    name = "overwrite"


class _Guarded(Channel):
    """Takes one write in a step or, with `guard=False`, keeps the last of several."""

    def __init__(self, value_type: Any = Any, guard: bool = True) -> None:
        self.one_writer = guard


class EphemeralValue(_Guarded):
    """Seen by the next step only."""


class UntrackedValue(_Guarded):
    """Never stored, so it may hold a client or a secret. Absent after a pause."""


class NamedBarrierValue(Channel):
    """Absent until each of `names` has been written to it; then present, as None."""

    def __init__(self, value_type: Any = str, names: Iterable[Any] = ()) -> None:
        self.names = frozenset(names)

    def apply(self, values: Values, key: str, writes: list[Any]) -> None:
        for name in writes:
            if name not in self.names:
                raise InvalidUpdateError(f"{key!r} does not wait for {name!r}. {nearest(name, self.names)}")
        seen = values[self.seen_key(key)] = values.get(self.seen_key(key), frozenset()).union(writes)
        if seen == self.names:
            values[key] = None

    @staticmethod
    def seen_key(key: str) -> str:
        return f"__seen__{key}"


class Reduced(Channel):
    """Folds each write into the value with a two-argument function."""

    reduces = True

    def __init__(self, reducer: Reducer, empty: Callable[[], Any] | None = None) -> None:
        self.reducer, self.empty = reducer, empty
        self._adds, self._reach = is_addition(reducer), reach_of(reducer)

    @property
    def name(self) -> str:
        return getattr(self.reducer, "__name__", None) or repr(self.reducer)

    def apply(self, values: Values, key: str, writes: list[Any]) -> None:
        if Overwrite in map(type, writes):
            values[key] = _sole_overwrite(key, writes)
        elif key in values:
            values[key] = self.fold(values[key], writes)
        elif self.empty:
            values[key] = self.fold(self.empty(), writes)
        else:
            values[key] = self.fold(writes[0], writes[1:])

    def appends(self, writes: list[Any]) -> bool:
        return self._adds and _only_lists(map(type, writes))

    def fold(self, value: Any, writes: list[Any]) -> Any:
        reach = self._reach
        if reach != "nothing" and not (type(value) in _PLAIN and _PLAIN.issuperset(map(type, writes))):
            reach = "anything"  # Another class's operators and methods are the user's code too.
        if reach in ("nothing", "operands"):
            return reduce(self.reducer, self._joined(value, writes) if len(writes) > 1 else writes, value)
        if reach == "containers":
            return reduce(self.reducer, map(stdlib_copy.copy, writes), stdlib_copy.copy(value))
        return take_in(reduce(self.reducer, map(lend, writes), lend(value)))

    def changes(self, before: Any, after: Any) -> tuple[list[Any], Any]:
        """A guess at the writes that turn `before` into `after`, and the value that they must give."""
        if type(before) is type(after) is list and same(before, after[: len(before)]):
            return [after[len(before) :]], after
        if type(before) is type(after) is dict:
            return [
                {key: item for key, item in after.items() if key not in before or not same(before[key], item)}
            ], after
        return [], after

    def _joined(self, value: Any, writes: list[Any]) -> list[Any]:
        """Many writes as one, where that is the same, since folding each would copy the value each time."""
        kinds = {type(value), *map(type, writes)}
        if kinds == {list} and self._adds:
            return [[item for written in writes for item in written]]
        if kinds == {dict} and self.reducer in (operator.or_, reducers.merge):
            return [{key: item for written in writes for key, item in written.items()}]
        return writes


_ITEMS = "__items__"
"""The one key of a write that stands for several. It is plain data because an input may be stored."""


class Appended(Reduced):
    """A node's write is one item. A list given as input, such as a parent graph's own, is the items."""

    def __init__(self) -> None:
        super().__init__(reducers.append, list)

    def prepare_input(self, written: Any) -> Any:
        return {_ITEMS: written} if type(written) is list else written

    def appends(self, writes: list[Any]) -> bool:
        return Overwrite not in map(type, writes)

    def fold(self, value: Any, writes: list[Any]) -> Any:
        items = list(value)
        for written in writes:
            is_several = type(written) is dict and len(written) == 1 and _ITEMS in written
            items += written[_ITEMS] if is_several else (written,)
        return items

    def changes(self, before: Any, after: Any) -> tuple[list[Any], Any]:
        return after[len(before) :], after


class Topic(Reduced):
    """A list that gathers every write across steps. A written list is flattened into it."""

    name = "Topic"

    def __init__(self, value_type: Any = Any, accumulate: bool = True) -> None:
        if not accumulate:
            raise GraphConfigError("a Topic always accumulates. EphemeralValue holds a value for one step.")
        super().__init__(reducers.extend, list)

    def prepare(self, written: Any) -> Any:
        return written if type(written) is list else [written]


class Messages(Reduced):
    def __init__(self) -> None:
        super().__init__(add_messages, list)

    def prepare(self, written: Any) -> Any:
        return as_messages(written)

    def fold(self, value: Any, writes: list[Any]) -> Any:
        flat = [each for written in writes for each in (written if type(written) is list else [written])]
        try:
            return merge_messages(value, flat)
        except AttributeError:  # A default or a migration left plain strings or dicts in the history.
            return merge_messages(as_messages(copy(value)), flat)

    def changes(self, before: Any, after: Any) -> tuple[list[Any], Any]:
        """Ids say which messages were edited, so more than a new tail can be told."""
        known, after = {getattr(message, "id", None): message for message in before}, as_messages(after)
        return [[message for message in after if not same(known.get(message.id), message)]], after


def channel_for(rule: Any, empty: Callable[[], Any] | None = None) -> Channel | None:
    """The channel that an `Annotated` extra or an `add_reducer` argument asks for, if any."""
    if isinstance(rule, Channel):
        return rule
    if isinstance(rule, type):
        return rule() if issubclass(rule, Channel) else None
    if not callable(rule):
        return None
    if rule is add_messages:
        return Messages()
    if rule is reducers.append:
        return Appended()
    if rule is reducers.overwrite:
        return _Overwriting()
    if rule is reducers.extend or isinstance(rule, reducers.last_n):
        return Reduced(rule, list)
    if rule is reducers.merge or rule is reducers.deep_merge:
        return Reduced(rule, dict)
    return Reduced(rule, None if rule is reducers.first else empty)


def _sole_overwrite(key: str, writes: list[Any]) -> Any:
    overwrites = [written for written in writes if type(written) is Overwrite]
    if len(overwrites) > 1:
        raise InvalidUpdateError(f"{key!r} got two Overwrites in one step. Overwrite it from one node.")
    return overwrites[0].value

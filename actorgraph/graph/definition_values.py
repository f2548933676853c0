"""One value of a definition together with its place, so that every error can say where it is."""

import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from actorgraph.errors import GraphConfigError, nearest

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""Counted with every alias expanded, which is what bounds aliases."""

TOO_LONG = f"the definition is larger than {MAX_BYTES >> 20} MiB. Split it into subgraphs."
TOO_DEEP = f"the definition nests more than {MAX_DEPTH} levels deep. Flatten it."
TOO_MANY = f"the definition holds more than {MAX_VALUES:,} values, aliases included. Split it into subgraphs."

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlevel = 2
brief = _brief.repr


class RepeatedKey(NamedTuple):
    """Stands for a mapping that has a key twice, where the parser cannot tell the place."""

    key: str


class Value(NamedTuple):
    """`data` is what stands at `path`. Each accessor gives it in one form, or fails naming the place."""

    data: Any
    path: tuple[Any, ...] = ()

    @property
    def place(self) -> str:
        steps = (
            f".{step}" if isinstance(step, str) and step[:80].isidentifier() else f"[{brief(step)}]"
            for step in self.path
        )
        return "".join(steps).removeprefix(".") or "the top level"

    def fail(self, problem: str) -> NoReturn:
        raise GraphConfigError(f"at {self.place}: {problem}")

    def expected(self, wanted: str) -> NoReturn:
        self.fail(f"found {'nothing' if self.data is None else brief(self.data)}. Write {wanted}.")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Add the place to what the builder or a policy finds wrong."""
        try:
            yield
        except ValueError as error:
            raise GraphConfigError(f"at {self.place}: {error}") from None

    def child(self, step: Any, data: Any) -> "Value":
        return Value(data, (*self.path, step))

    def text(self) -> str:
        if not isinstance(self.data, str):
            self.expected("a name, in quotes if it looks like a number, true, false or null")
        return self.data

    def flag(self) -> bool:
        if not isinstance(self.data, bool):
            self.expected("true or false")
        return self.data

    def whole(self) -> int:
        if type(number := self.number()) is not int or number < 1:
            self.expected("a whole number of at least 1")
        return number

    def number(self) -> Any:
        """`data`, with 5.0 as 5, since many JSON writers do not tell them apart."""
        is_whole = isinstance(self.data, float) and self.data.is_integer() and abs(self.data) < 2**53
        return int(self.data) if is_whole else self.data

    def items(self) -> list["Value"]:
        """The items of a list. A key with nothing under it is an empty one."""
        if not isinstance(self.data, list | None):
            self.expected("a list")
        return [self.child(index, item) for index, item in enumerate(self.data or ())]

    def several(self) -> list["Value"]:
        """The items of a list, or else this value alone."""
        return self.items() if isinstance(self.data, list) else [self]

    def entries(self, wanted: str = "a mapping") -> dict[str, "Value"]:
        """The entries of a mapping whose keys are names."""
        if not isinstance(self.data, dict | None):
            self.expected(wanted)
        return {self.child(key, key).text(): self.child(key, item) for key, item in (self.data or {}).items()}

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, "Value"]:
        entries = self.entries(f"a mapping with fields such as {', '.join(list(known)[:4])}")
        for key, entry in entries.items():
            if key not in known:
                entry.fail(f"there is no field {brief(key)}. {nearest(key, known)}")
        for key in required:
            if key not in entries:
                self.fail(f"the field {key!r} is missing. Add it.")
        return entries


def within_limits(data: Any) -> Value:
    """A copy of `data` made of plain dicts and lists, which may come from any parser or from the caller."""
    values = characters = 0

    def copied(value: Value) -> Any:
        nonlocal values, characters
        data = value.data
        values += 1
        characters += len(data) if isinstance(data, str) else 0
        if values > MAX_VALUES or characters > MAX_BYTES:
            raise GraphConfigError(TOO_MANY if values > MAX_VALUES else TOO_LONG)
        if len(value.path) > MAX_DEPTH:
            Value(None, value.path[:4]).fail(TOO_DEEP)
        if isinstance(data, RepeatedKey):
            value.fail(f"the key {brief(data.key)} appears twice. Remove or rename one.")
        if isinstance(data, int) and data.bit_length() > 64:
            value.fail("the number does not fit in 64 bits. Write a smaller one, or put it in quotes.")
        if isinstance(data, Mapping):
            characters += sum(len(key) for key in data if isinstance(key, str))
            return {key: copied(value.child(key, item)) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [copied(value.child(index, item)) for index, item in enumerate(data)]
        return data

    return Value(copied(Value(data)))


def plain_scalar(value: Any) -> Any:
    """The bare value of a string or number of a subclass, such as an enum's member."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return value
    return int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else value

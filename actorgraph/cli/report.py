"""What a command answers, and how that reaches a terminal or a program."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from enum import Enum, IntEnum
from typing import Any, NamedTuple

import msgspec
from wcwidth import wcswidth

from actorgraph.api.insight.wording import clip
from actorgraph.state.kinds import fields_of
from actorgraph.state.shapes import has_fields
from actorgraph.store.class_names import name_of

_INVISIBLE = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})


class Exit(IntEnum):
    OK = 0
    TROUBLE = 1
    """The command worked, and found something wrong."""
    USAGE = 2
    UNAVAILABLE = 3
    """The process or store could not be reached or read."""
    NOT_FOUND = 4


class Failure(Exception):
    def __init__(self, code: Exit, message: str) -> None:
        super().__init__(message)
        self.code = code


class Report(NamedTuple):
    data: Any
    """For `--json`."""
    lines: Sequence[str]
    code: Exit = Exit.OK

    def show(self, as_json: bool) -> None:
        text = json.dumps(plain(self.data), indent=2) if as_json else "\n".join(map(escaped, self.lines))
        print(text, flush=True)


def escaped(text: str) -> str:
    """Names, state and errors are text: none may move the cursor, start a line or reorder what is shown."""
    if text.isprintable():
        return text
    return "".join(ascii(each)[1:-1] if unicodedata.category(each) in _INVISIBLE else each for each in text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[escaped("-" if cell in (None, "") else str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(wcswidth, column)) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (width - wcswidth(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells)
    return ["  ".join(row).rstrip() for row in padded]


def brief(value: Any, limit: int = 200) -> str:
    return clip(json.dumps(plain(value), ensure_ascii=False), limit)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def plain(value: Any) -> Any:
    """Any stored value as strict JSON. What JSON has no form for becomes text."""
    if isinstance(value, Enum):
        return plain(value.value)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 10_000 else hex(value)  # Python refuses to print longer decimals.
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return _plain_mapping(value)
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if has_fields(type(value)):
        return _plain_mapping({"__class__": name_of(type(value)), **fields_of(value)})
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=repr)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray | range):
        return [plain(each) for each in value]
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _plain_mapping(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """JSON's keys are text, so one whose text is taken, as 1 is by "1", is marked with its type."""
    entries: dict[str, Any] = {}
    for key, value in mapping.items():
        name = key if isinstance(key, str) else repr(key)
        while not isinstance(key, str) and (name in mapping or name in entries):
            name += f" ({type(key).__name__})"
        entries[name] = plain(value)
    return entries

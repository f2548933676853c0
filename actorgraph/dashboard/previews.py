"""State as short text. The work is bounded whatever the value's size, and no `__repr__` of the user's is called."""

import json
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

from msgspec import Struct

from actorgraph.api.insight.wording import clip
from actorgraph.commands import Overwrite
from actorgraph.state.kinds import fields_of, is_model

Redact = bool | Collection[str] | Callable[[str, Any], Any]
HIDDEN = "[redacted]"
_SECRET = re.compile(
    r"(passw(or)?d|passphrase|secret|token|authorization|cookie|credentials?|(api|access|private|secret)[-_ ]?key)$",
    re.IGNORECASE,
)
_PRINTABLE = (date, time, timedelta, Decimal, UUID, PurePath)
_MAX_DEPTH = 6


class Previewer:
    """`redact` is True to hide every value, the keys to hide at any depth, or a function of a key and its value."""

    def __init__(self, redact: Redact = False) -> None:
        self._hides_all = redact is True
        self._replace = redact if callable(redact) else None
        keys = [redact] if isinstance(redact, str) else redact if isinstance(redact, Collection) else ()
        self._keys = {key.lower() for key in keys}

    def text(self, key: str, value: Any, limit: int = 160) -> str:
        """Never raises: a value that cannot be read, or that `redact` fails on, is hidden."""
        text = ""
        try:
            for piece in self._entry(key, value, limit, 0):
                text += piece
                if len(text) > limit:
                    break
        except Exception:
            return HIDDEN
        return clip(text, limit)

    def _entry(self, key: str, value: Any, limit: int, depth: int) -> Iterable[str]:
        if self._hides_all or key.lower() in self._keys or _SECRET.search(key):
            return (HIDDEN,)
        value = value.value if type(value) is Overwrite else value
        return self._pieces(self._replace(key, value) if self._replace else value, limit, depth)

    def _pieces(self, value: Any, limit: int, depth: int) -> Iterator[str]:
        if isinstance(value, Enum):
            yield f"{type(value).__name__}.{value.name}"
        elif isinstance(value, str):
            yield json.dumps(value[:limit], ensure_ascii=False) if depth else value[: limit + 1] or '""'
        elif value is None or type(value) in (bool, float) or (type(value) is int and value.bit_length() < 256):
            yield repr(value)
        elif isinstance(value, _PRINTABLE):
            yield str(value)
        elif depth > _MAX_DEPTH:
            yield "…"
        elif isinstance(value, dict):
            yield from self._fields(value.items(), limit, depth)
        elif isinstance(value, tuple) and hasattr(value, "_fields"):
            yield from self._fields(zip(value._fields, value, strict=True), limit, depth)
        elif isinstance(value, list | tuple | set | frozenset | deque):
            yield "["
            for index, item in enumerate(value):
                yield ", " if index else ""
                yield from self._pieces(item, limit, depth + 1)
            yield "]"
        elif isinstance(value, Struct) or is_dataclass(type(value)) or is_model(type(value)):
            yield type(value).__name__
            yield from self._fields(fields_of(value).items(), limit, depth)
        else:
            yield f"<{len(value)} bytes>" if isinstance(value, bytes | bytearray) else f"<{type(value).__name__}>"

    def _fields(self, items: Iterable[tuple[Any, Any]], limit: int, depth: int) -> Iterator[str]:
        yield "{"
        for index, (key, value) in enumerate(items):
            name = key if type(key) is str else self.text("", key, 40)
            yield f"{', ' if index else ''}{name[:limit]}: "
            yield from self._entry(name, value, limit, depth + 1)
        yield "}"

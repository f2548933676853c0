"""How a call and its outcome travel between processes, so that both mean there what they meant here."""

import io
import pickle
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import cloudpickle
from msgspec import Struct
from msgspec.structs import force_setattr

from actorgraph.commands import Command
from actorgraph.state.kinds import ATOMS, fields_of
from actorgraph.state.shapes import has_fields

Classes = list[type]


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    classes: Classes

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            self.classes.append(value)
        return reduced


def pack_call(call: Any) -> tuple[bytes, Classes]:
    """The bytes, and the classes that went in them by value because a worker could not import them."""
    pickler = _CallPickler(file := io.BytesIO())
    pickler.classes = []
    pickler.dump(call)
    pickler.dump(pickler.classes)
    return file.getvalue(), pickler.classes


def unpack_call(parcel: bytes) -> tuple[Any, Classes]:
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    return unpickler.load(), unpickler.load()


class _ReplyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the call's classes back by number. By value, loading them would overwrite the originals' methods."""

    numbers: dict[int, int]

    def persistent_id(self, value: Any) -> int | None:
        return self.numbers.get(id(value))


class _ReplyUnpickler(pickle.Unpickler):
    classes: Classes

    def persistent_load(self, number: Any) -> type:
        return self.classes[int(number)]


def pack_reply(reply: Any, classes: Classes) -> bytes:
    if not classes:
        return bytes(cloudpickle.dumps(reply))
    pickler = _ReplyPickler(file := io.BytesIO())
    pickler.numbers = {id(each): number for number, each in enumerate(classes)}
    pickler.dump(reply)
    return file.getvalue()


def unpack_reply(parcel: bytes, classes: Classes) -> Any:
    unpickler = _ReplyUnpickler(io.BytesIO(parcel))
    unpickler.classes = classes
    return unpickler.load()


def can_travel(value: Any) -> bool:
    try:
        unpack_reply(pack_reply(value, classes := pack_call(value)[1]), classes)
    except Exception:
        return False
    return True


def entries_of(state: Any) -> Mapping[Any, Any]:
    """The keys and values of a state or an update, of any schema kind."""
    if isinstance(state, Mapping):
        return state
    return fields_of(state) if has_fields(type(state)) else {}


def holds_handed(returned: Any, handed: Any) -> bool:
    """Whether a result has the handed state in it, or one of its lists or dicts: those are read as changes."""
    if returned is handed:
        return True
    if type(returned) is Command:
        is_pairs = type(returned.update) in (list, tuple) and bool(entries_of(handed))
        return holds_handed(dict(returned.update) if is_pairs else returned.update, handed)
    if type(returned) in (list, tuple):
        return any(holds_handed(part, handed) for part in returned)
    given = entries_of(handed)
    return any(isinstance(each, list | dict) and given.get(key) is each for key, each in entries_of(returned).items())


def reunite(original: Any, twin: Any, seen: set[int]) -> Any:
    """Put back into `twin` the by-reference objects of `original` (dates, arrays) that came home unchanged.

    They are compared by identity, so each would otherwise look like a write.
    """
    kind = type(twin)
    if kind in ATOMS or id(twin) in seen:
        return twin
    if isinstance(twin, dict) and isinstance(original, dict):
        seen.add(id(twin))
        keys = {key: key for key in original}
        entries = [
            (keys.get(key, key), reunite(original[key], each, seen) if key in keys else each)
            for key, each in twin.items()
        ]
        twin.clear()
        for key, each in entries:
            twin[key] = each
    elif isinstance(twin, list) and isinstance(original, list):
        seen.add(id(twin))
        twin[: len(original)] = [reunite(*pair, seen) for pair in zip(original, twin, strict=False)]
    elif kind is not type(original):
        return twin
    elif isinstance(twin, tuple) and len(twin) == len(original):
        return tuple.__new__(kind, [reunite(*pair, seen) for pair in zip(original, twin, strict=True)])
    elif has_fields(kind):
        seen.add(id(twin))
        _reunite_fields(original, twin, seen)
    elif _is_unchanged(original, twin):
        return original
    return twin


def _reunite_fields(original: Any, twin: Any, seen: set[int]) -> None:
    assign: Any = force_setattr if isinstance(twin, Struct) else object.__setattr__
    before = fields_of(original)
    for name, each in fields_of(twin).items():
        if name in before and (found := reunite(before[name], each, seen)) is not each:
            assign(twin, name, found)


def _is_unchanged(original: Any, twin: Any) -> bool:
    with suppress(Exception):
        if (original == twin) is True and repr(original) == repr(twin):
            return True
    return bool(cloudpickle.dumps(original) == cloudpickle.dumps(twin))

"""Values to bytes and back, exactly or not at all. Safe on any thread.

Plain data is plain MessagePack. Anything else is an extension value: a tag, and a list of parts.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar
from weakref import finalize

from msgspec.msgpack import Decoder, Encoder, Ext

from actorgraph.errors import GraphConfigError, SerializationError
from actorgraph.state.copies import count_as_data
from actorgraph.state.kinds import Conversion
from actorgraph.store.class_forms import Family
from actorgraph.store.class_names import ClassName, MisfitError, UnknownClassError, name_of
from actorgraph.store.model_forms import FAMILIES, family_of
from actorgraph.store.value_forms import BIG_INT, FORMS, KEYED_DICT, SURROGATE_STR, Form, Parts, expect

MAX_DEPTH = 100
"""How many containers and objects may lie one inside another."""

T = TypeVar("T")
Packer = Callable[[Any, int], Any]


class _Registration(NamedTuple):
    cls: type
    from_data: Callable[[Any], Any]


_REGISTERED_TAG = 72
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_FORM_OF_TAG = {form.tag: form for form in (BIG_INT, SURROGATE_STR, KEYED_DICT, *FORMS)}
_FAMILY_OF_TAG = {family.tag: family for family in FAMILIES}
_registrations: dict[str, _Registration] = {}
# Keyed by id, so that a class made inside a function can still be collected.
_class_packers: dict[int, Packer] = {}
_to_msgpack = Encoder().encode


def encode(value: Any) -> bytes:
    """The bytes that `decode` turns into an equal value of the same type, or a `SerializationError`."""
    try:
        kind = type(value)
        if kind not in _SCALARS:
            value = _packers.get(kind, _pack_object)(value, 1)
        try:
            return _to_msgpack(value)
        except (OverflowError, UnicodeEncodeError):
            return _to_msgpack(_escape(value))
    except SerializationError:
        raise
    except RecursionError:
        raise _too_deep() from None
    except Exception as error:
        raise _refusal(kind, f"reading it raised {error!r}") from error


def decode(data: bytes, *, lenient: bool = False) -> Any:
    """The value that `encode` was given, or a `SerializationError`.

    With `lenient`, an object that cannot be rebuilt becomes a dict of its fields and a "__class__" entry.
    """
    try:
        return (_decode_leniently if lenient else _decode_strictly)(data)
    except SerializationError:
        raise
    except Exception as error:
        raise SerializationError(
            f"stored bytes cannot be read as a value ({_brief(error)}).\n"
            "They are damaged, or a newer actorgraph wrote them: restore a backup, or upgrade."
        ) from error


def register_type(
    cls: type[T], to_data: Callable[[T], Any], from_data: Callable[[Any], T], *, name: str | None = None
) -> None:
    """Store instances of exactly `cls` as `to_data(instance)`, and rebuild them with `from_data`.

    `name` is what the store calls the class. Give one so that the class can later move or be renamed.
    """
    if not (isinstance(cls, type) and callable(to_data) and callable(from_data)):
        raise GraphConfigError(
            "register_type takes a class and two functions.\n"
            "Call it as register_type(Money, lambda money: money.cents, Money)."
        )
    if cls in _BUILT_IN:
        raise GraphConfigError(f"{_shown(cls)} already has a stored form.\nRemove this register_type call.")
    stored_name = name_of(cls) if name is None else name
    taken = _registrations.get(stored_name)
    if type(stored_name) is not str or (taken and name_of(taken.cls) != name_of(cls)):
        cause = f"is taken by {_shown(taken.cls)}" if taken else "is not a string"
        raise GraphConfigError(f"the name {stored_name!r} {cause}.\nGive {_shown(cls)} another name.")
    _registrations[stored_name] = _Registration(cls, from_data)
    _packers[cls] = _tagging(_REGISTERED_TAG, lambda value: [stored_name, to_data(value)])
    count_as_data(cls, Conversion(to_data, from_data))


def allow_types(*classes: Any) -> None:
    """Let stored values name these data classes, though no module holds them. Anything else is skipped."""
    for cls in classes:
        if isinstance(cls, type) and cls not in _BUILT_IN and (family := family_of(cls)):
            with suppress(MisfitError):
                family.splitter(cls)  # Makes the parameters of a generic model known too.
                ClassName(cls).claim()


def _pack_list(items: list[Any], depth: int) -> list[Any]:
    """`items` itself if it is plain all through, or else a copy with extension values in it."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    if _SCALARS.issuperset(map(type, items)):
        return items
    depth += 1
    packed = items
    for index, item in enumerate(items):
        kind = type(item)
        if kind not in _SCALARS and (new := _packers.get(kind, _pack_object)(item, depth)) is not item:
            if packed is items:
                packed = items.copy()
            packed[index] = new
    return packed


def _pack_dict(entries: dict[Any, Any], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise _too_deep()
    # Keys go first: starting again after some values were packed would double the work at each level.
    for key in entries:
        if type(key) is not str and type(key) not in _SCALARS:
            return _pack_keyed_dict(entries, depth)
    packed = entries
    for key, item in entries.items():
        if type(item) not in _SCALARS:
            new = _packers.get(type(item), _pack_object)(item, depth + 1)
            if new is not item:
                if packed is entries:
                    packed = entries.copy()
                packed[key] = new
    return packed


def _pack_object(value: Any, depth: int) -> Any:
    cls = type(value)
    return (_class_packers.get(id(cls)) or _learn_class(cls))(value, depth)


def _learn_class(cls: type) -> Packer:
    family = family_of(cls)
    if family is None:
        raise _refusal(cls, "it is neither plain data nor a data class")
    try:
        # An object and the dict of its fields are one level.
        packer = _class_packers[id(cls)] = _tagging(family.tag, family.splitter(cls), free_levels=1)
    except MisfitError as error:
        raise _refusal(cls, str(error)) from None
    finalize(cls, _class_packers.pop, id(cls), None).atexit = False
    return packer


def _tagging(tag: int, split: Callable[[Any], Parts], free_levels: int = 0) -> Packer:
    def pack(value: Any, depth: int) -> Ext:
        try:
            parts = split(value)
        except RecursionError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, MisfitError) else f"taking it apart raised {error!r}"
            raise _refusal(type(value), cause) from error
        parts = _pack_list(parts, depth - free_levels)
        try:
            return Ext(tag, _to_msgpack(parts))
        except (OverflowError, UnicodeEncodeError):
            return Ext(tag, _to_msgpack(_escape(parts)))

    return pack


def _escape(packed: Any) -> Any:
    """Tag huge ints and lone surrogates. They are rare, so they are looked for only once one has failed."""
    kind = type(packed)
    if kind is list:
        return [_escape(item) for item in packed]
    if kind is dict:
        if all(_escape(key) is key for key in packed):
            return {key: _escape(item) for key, item in packed.items()}
        return Ext(KEYED_DICT.tag, _to_msgpack(_escape(KEYED_DICT.split(packed))))
    if kind is int or kind is str:
        try:
            _to_msgpack(packed)
        except (OverflowError, UnicodeEncodeError):
            form = BIG_INT if kind is int else SURROGATE_STR
            return Ext(form.tag, _to_msgpack(form.split(packed)))
    return packed


_pack_keyed_dict = _tagging(KEYED_DICT.tag, KEYED_DICT.split)
_packers: dict[type, Packer] = {form.cls: _tagging(form.tag, form.split) for form in FORMS}
_packers |= {list: _pack_list, dict: _pack_dict}
_BUILT_IN = _SCALARS.union(_packers)


@cache
def _decoder(depth: int, lenient: bool) -> Callable[[Any], Any]:
    """One decoder for each level of tags, so that depth is counted with no state to share."""
    # An object's fields may need a tag of their own, and so may a scalar at the deepest level.
    if depth > 2 * MAX_DEPTH + 2:
        raise ValueError("tags are nested too deeply")

    def rebuild(tag: int, payload: memoryview) -> Any:
        parts = _decoder(depth + 1, lenient)(payload)
        if type(parts) is not list:
            raise ValueError("a tagged value has no list of parts")
        if form := _FORM_OF_TAG.get(tag):
            return _build_leniently(form, parts) if lenient else form.build(parts)
        if family := _FAMILY_OF_TAG.get(tag):
            return _build_object(family, parts, lenient)
        if tag == _REGISTERED_TAG:
            return _build_registered(parts, lenient)
        raise ValueError(f"tag {tag} is unknown")

    return Decoder(ext_hook=rebuild).decode


_decode_strictly, _decode_leniently = _decoder(0, False), _decoder(0, True)


def _build_leniently(form: Form, parts: Parts) -> Any:
    """Build a value whose keys, or time zone, may have become dicts."""
    parts[form.keys] = map(_hashable, parts[form.keys])
    try:
        return form.build(parts)
    except TypeError:
        if not any(type(part) is dict and "__class__" in part for part in parts):
            raise
        return {"__class__": name_of(form.cls), "data": parts}


def _hashable(key: Any) -> Any:
    try:
        hash(key)
    except TypeError:
        return repr(key)
    return key


def _build_object(family: Family, parts: Parts, lenient: bool) -> Any:
    name = parts[0][0] if type(parts[0]) is list else parts[0]
    if type(name) is not str or type(parts[1]) is not dict:
        raise ValueError("an object has no class name or no fields")
    try:
        cls = family.find(parts[0])
        if not family.includes(cls):
            raise MisfitError("it is no longer the same sort of data class")
        return family.build(cls, *parts[1:])
    except RecursionError:
        raise
    except Exception as error:
        if not lenient:
            raise _unloadable(name, error) from error
        shown = {"__class__": name}
        for part in parts[1:]:
            if type(part) is dict:
                shown |= part
        return shown | {"__class__": name}


def _build_registered(parts: Parts, lenient: bool) -> Any:
    name, data = parts
    registration = _registrations.get(*expect([name], str))
    try:
        if registration is not None:
            return registration.from_data(data)
    except Exception as error:
        if not lenient:
            raise SerializationError(
                f"a stored {name[:200]!r} cannot be rebuilt: its from_data raised {_brief(error)}.\n"
                "Make from_data accept what earlier versions of to_data returned."
            ) from error
    if lenient:
        return {"__class__": name, "data": data}
    raise SerializationError(
        f"a stored value is of the type {name[:200]!r}, which this process has not registered.\n"
        "Call register_type for it before reading the thread."
    )


def _unloadable(name: str, error: Exception) -> SerializationError:
    if not isinstance(error, UnknownClassError):
        cause = str(error)[:200] if isinstance(error, MisfitError) else _brief(error)
        return SerializationError(
            f"a stored {name[:200]!r} no longer fits its class: {cause}.\n"
            "Give new fields defaults, and keep old fields and members while threads hold them."
        )
    remedy = (
        "Import its module first, pass the class to allow_types, or, if it has moved, keep its old name too."
        if ":" in name
        else "Install langchain-core."
    )
    return SerializationError(
        f"a stored value is of the class {name[:200]!r}, which this process does not have.\n{remedy}"
    )


def _refusal(cls: type, cause: str) -> SerializationError:
    remedy = "Use plain data or a dataclass in its place"
    if cls not in _BUILT_IN:
        remedy += f", or call register_type({cls.__name__}, to_data, from_data)"
    return SerializationError(f"a value of type {_shown(cls)} cannot be stored: {cause}.\n{remedy}.")


def _too_deep() -> SerializationError:
    return SerializationError(
        f"a value contains itself, or is nested more than {MAX_DEPTH} levels deep.\n"
        "Flatten it, or refer to its parts by id."
    )


def _shown(cls: type) -> str:
    return repr(name_of(cls).removeprefix("builtins:").replace(":", "."))


def _brief(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {str(error)[:200]}"
    except ValueError:  # It quotes an int too long to print.
        return type(error).__name__

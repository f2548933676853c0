"""Digests of the code that asks a question. They are the same in every process until that code changes."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import islice, takewhile
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType
from typing import Any, Literal
from weakref import WeakKeyDictionary

from actorgraph.errors import SerializationError
from actorgraph.graph.parts import Node
from actorgraph.store.codec import encode
from actorgraph.store.records import digest

Asked = tuple[str, bytes, bytes]
"""What is remembered of a question: its key or, if it has none, the digests of its value and its asker."""

_CONSTANTS = (str, bytes, int, float, type(None))
_CONTAINERS = (dict, list)
_descriptions: WeakKeyDictionary[Node, "_Description"] = WeakKeyDictionary()
"""Each node as first seen, so that a variable that the program assigns later is no change of code."""


def asker_digest(node: Node, caller: FrameType) -> bytes:
    """Stands for the node's code, and for the place in it that leads to the frame `caller`."""
    if (description := _descriptions.get(node)) is None:
        description = _descriptions[node] = _Description(node)
    return digest(repr((description.digest, *_places(caller, description.module))), 8)


def _places(caller: FrameType, module: str | None) -> Iterator[object]:
    """Each call on the way from the node to `caller`. Libraries in between may take another way each time."""
    for frame in takewhile(_is_the_nodes, (frame for frame, _ in walk_stack(caller))):
        if frame.f_globals.get("__name__") in (module, caller.f_globals.get("__name__")):
            code = frame.f_code
            line, _, column, _ = next(islice(code.co_positions(), frame.f_lasti // 2, None))
            yield _code_digest(code), (line or 0) - code.co_firstlineno, column


def _is_the_nodes(frame: FrameType) -> bool:
    return not frame.f_globals.get("__name__", "").startswith(("actorgraph.", "asyncio."))


class _Description:
    """A node's code, the constants that it is bound to or names, and the functions of its module that it names."""

    def __init__(self, node: Node) -> None:
        self._parts: list[object] = []
        self._seen: set[int] = set()
        self.module: str | None = None
        # A list or dict is often a log or a counter. But an edit is made on purpose, and may change nothing else.
        self._reads_containers = node.origin == "injected"
        self._add_callable(node.call.fn)
        self.digest = digest(repr(self._parts), 8)
        self._parts.clear()

    def _add_callable(self, fn: Any) -> None:
        fn = inspect.unwrap(fn)
        if isinstance(fn, partial):
            self._add_callable(fn.func)
            self._add((fn.args, *sorted(fn.keywords.items())))
        elif isinstance(fn, FunctionType):
            self.module = self.module or fn.__module__
            self._add_function(fn)
        elif inspect.ismethod(fn):
            self._add_method(fn.__func__, fn.__self__)
        else:
            cls = fn if isinstance(fn, type) else type(fn)
            self._parts.append(cls.__name__)
            self._add_method(inspect.getattr_static(cls, "__call__", None), fn)

    def _add_method(self, method: object, owner: object) -> None:
        if isinstance(method, FunctionType) and id(method) not in self._seen:
            self._add_callable(method)
            attributes = getattr(owner, "__dict__", {})
            self._add(tuple(attributes.get(name) for name in _only_read(method.__code__, "ATTR")))

    def _add_function(self, fn: FunctionType) -> None:
        if id(fn) in self._seen or fn.__module__ != self.module:
            return
        self._seen.add(id(fn))
        self._parts.append(_code_digest(fn.__code__))
        self._add((fn.__defaults__, *(fn.__kwdefaults__ or {}).values()))
        self._add(tuple(map(fn.__globals__.get, _only_read(fn.__code__, "GLOBAL"))))
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            if name in _only_read(fn.__code__, "DEREF"):
                with suppress(ValueError):  # The variable is not set yet.
                    self._add(cell.cell_contents)

    def _add(self, value: object) -> None:
        if isinstance(value, _CONSTANTS):
            self._parts.append(value)
        elif isinstance(value, tuple):
            for each in value:
                self._add(each)
        elif isinstance(value, FunctionType | partial):
            self._add_callable(value)
        elif self._reads_containers and isinstance(value, _CONTAINERS):
            self._parts.append(value_digest(value))


def value_digest(value: object) -> bytes:
    """Empty for a value that cannot be stored."""
    try:
        return blake2b(encode(value), digest_size=8).digest()
    except SerializationError:
        return b""


@lru_cache(maxsize=1024)
def _code_digest(code: CodeType) -> bytes:
    """Comments, and the function's name and place in its file, do not count."""
    return digest(repr((code.co_code, code.co_names, *map(_stable, code.co_consts))), 8)


def _stable(constant: object) -> object:
    if isinstance(constant, CodeType):
        return _code_digest(constant)
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


@lru_cache(maxsize=1024)
def _only_read(code: CodeType, kind: Literal["GLOBAL", "DEREF", "ATTR"]) -> list[str]:
    """The globals, closure variables or attributes that a function reads and never assigns."""
    steps = list(_instructions(code))
    read, assigned = ({step.argval for step in steps if step.opname == f"{verb}_{kind}"} for verb in ("LOAD", "STORE"))
    return sorted(read - assigned)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)

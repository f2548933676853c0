"""Finds the line of the application's code that an attempt or a run is on."""

import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from functools import cache, cached_property
from types import FrameType
from typing import Any

from msgspec import Struct

from actorgraph.actors.attempt import Attempt
from actorgraph.api.insight.wording import encodable

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_ACTORS = os.path.join(_PACKAGE, "actors", "")
_DEPTH = 24


class CodeLine(Struct, frozen=True):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Stacks:
    """Every thread's stack, taken once and only if it is asked for. Drop it soon: it keeps frames alive."""

    @cached_property
    def _threads(self) -> dict[int, list[FrameType]]:
        tops = sys._current_frames()
        del tops[threading.get_ident()]  # This very frame would make a cycle that keeps all the others.
        return {thread: list(_callers(top))[::-1] for thread, top in tops.items()}

    @cached_property
    def _places(self) -> dict[int, tuple[list[FrameType], int]]:
        """By the id of an object of the runtime, its outermost frame on any thread."""
        places: dict[int, tuple[list[FrameType], int]] = {}
        for frames in self._threads.values():
            for depth, frame in enumerate(frames):
                code = frame.f_code
                if code.co_filename.startswith(_ACTORS) and code.co_varnames[:1] == ("self",):
                    places.setdefault(id(frame.f_locals.get("self")), (frames, depth))
        return places

    def under(self, owner: object) -> list[CodeLine]:
        """The calls that a method of `owner` is making right now, outermost first."""
        frames, depth = self._places.get(id(owner), ([], 0))
        return _lines(frames[depth:])

    def of(self, attempt: Attempt) -> list[CodeLine]:
        for worker in list(attempt.known_extras.asides if attempt.known_extras else ()):
            if lines := _lines(self._threads.get(worker, []) if type(worker) is int else list(_awaited(worker))):
                return lines
        call = (suspended := attempt.suspended) and suspended.call
        if call and not getattr(call, "cr_running", False):
            return _lines(list(_awaited(call)))
        return self.under(attempt)


def own_line(stack: list[CodeLine]) -> CodeLine | None:
    """The innermost line that is not a library's: there the application made the call that takes the time."""
    own = (line for line in reversed(stack) if not line.file.startswith(_libraries()))
    return next(own, stack[0] if stack else None)


@cache
def _libraries() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    return ("<frozen", *(paths[name] + os.sep for name in ("stdlib", "purelib", "platlib")))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _awaited(call: Any) -> Iterator[FrameType]:
    while frame := getattr(call, "cr_frame", None) or getattr(call, "gi_frame", None):
        yield frame
        call = getattr(call, "cr_await", None) or getattr(call, "gi_yieldfrom", None)


def _is_runtime(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(_PACKAGE + "cli")


def _lines(frames: list[FrameType]) -> list[CodeLine]:
    shown = [frame for frame in frames if not _is_runtime(frame.f_code.co_filename)]
    shown[_DEPTH // 2 : -_DEPTH // 2] = []
    return [CodeLine(encodable(f.f_code.co_filename), f.f_lineno or 0, encodable(f.f_code.co_name)) for f in shown]

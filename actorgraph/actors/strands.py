"""Calls that one attempt makes side by side, such as the tool calls of one message."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from actorgraph.actors.attempt import CURRENT, Attempt, Extras
from actorgraph.store.records import digest


class Strand(Struct):
    """Has its own questions, subgraphs and `once` keys, so that none depends on which strand is first."""

    attempt: Attempt
    name: str
    questions: dict[str | None, int] = {}
    subgraphs: int = 0


_STRAND: ContextVar[Strand | None] = ContextVar("actorgraph_strand", default=None)


def begin_strand(name: str) -> None:
    """Make the rest of this context a strand. `name` must be the same each time that the task runs."""
    if attempt := CURRENT.get():
        _STRAND.set(Strand(attempt, f"{strand_of(attempt)[0]}|{name}"))


def strand_of(attempt: Attempt) -> tuple[str, Strand | Extras]:
    """What to add to ids that are made in this context, and where they are counted."""
    strand = _STRAND.get()
    return (strand.name, strand) if strand and strand.attempt is attempt else ("", attempt.extras)


def number_subgraph(attempt: Attempt) -> int:
    """A number for the next graph that is called in this context, the same each time that the task runs."""
    strand, counts = strand_of(attempt)
    ordinal, counts.subgraphs = counts.subgraphs, counts.subgraphs + 1
    return int.from_bytes(digest(f"{strand}/{ordinal}", 6)) if strand else ordinal


@contextmanager
def aside(worker: Awaitable[Any] | int) -> Iterator[None]:
    """Tell `why` of a coroutine, or a thread by its id, that the current attempt is waiting for."""
    asides = attempt.extras.asides if (attempt := CURRENT.get()) else {}
    asides[worker] = None
    try:
        yield
    finally:
        asides.pop(worker, None)

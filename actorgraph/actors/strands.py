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
    """Added to the ids of its questions and subgraphs."""
    counts: Extras
    effects: str
    """Added to its `once` keys."""


_STRAND: ContextVar[Strand | None] = ContextVar("actorgraph_strand", default=None)


def begin_strand(name: str, *, is_alone: bool) -> None:
    """Make the rest of this context a strand. `name` must be the same each time that the task runs.

    One that is alone asks as its node would, so that its question can be answered straight after `update_state`.
    """
    if attempt := CURRENT.get():
        outer = strand_of(attempt)
        own = (outer.name, outer.counts) if is_alone else (f"{outer.name}|{name}", Extras())
        _STRAND.set(Strand(attempt, *own, f"{outer.effects}|{name}"))


def strand_of(attempt: Attempt) -> Strand:
    """The strand of this context, or else one that stands for the whole attempt."""
    strand = _STRAND.get()
    return strand if strand and strand.attempt is attempt else Strand(attempt, "", attempt.extras, "")


def number_subgraph(attempt: Attempt) -> int:
    """A number for the next graph that is called in this context, the same each time that the task runs."""
    strand = strand_of(attempt)
    ordinal, strand.counts.subgraphs = strand.counts.subgraphs, strand.counts.subgraphs + 1
    return int.from_bytes(digest(f"{strand.name}/{ordinal}", 6)) if strand.name else ordinal


@contextmanager
def aside(worker: Awaitable[Any] | int) -> Iterator[None]:
    """Tell `why` of a coroutine, or a thread by its id, that the current attempt is waiting for."""
    asides = attempt.extras.asides if (attempt := CURRENT.get()) else {}
    asides[worker] = None
    try:
        yield
    finally:
        asides.pop(worker, None)

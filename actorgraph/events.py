"""The typed events of `stream_mode="events"`."""

from typing import Any

from msgspec import Struct

from actorgraph.commands import Interrupt


class Event(Struct, frozen=True):
    """Something that happened in superstep `step` of a run."""

    step: int


class NodeStart(Event, frozen=True):
    node: str
    task_id: str
    attempt: int


class NodeEnd(Event, frozen=True):
    node: str
    task_id: str
    update: Any


class NodeRetry(Event, frozen=True):
    """Attempt number `attempt` failed. Whatever it streamed should be dropped."""

    node: str
    task_id: str
    attempt: int
    error: BaseException
    delay: float


class NodeFallback(Event, frozen=True):
    node: str
    fallback: str
    error: BaseException


class CircuitOpen(Event, frozen=True):
    node: str


class CircuitClose(Event, frozen=True):
    node: str


class RouteDispatched(Event, frozen=True):
    source: str
    targets: tuple[str, ...]


class StateUpdate(Event, frozen=True):
    """A barrier passed. `keys` are those written, and `state` is the result."""

    keys: tuple[str, ...]
    state: Any


class GraphEdited(Event, frozen=True):
    """The run moved to another version of the graph."""

    version: int
    added: tuple[str, ...]
    removed: tuple[str, ...]


class Interrupted(Event, frozen=True):
    """The run paused: on questions or, where there are none, at a gate."""

    interrupts: tuple[Interrupt, ...]
    next: tuple[str, ...]


class End(Event, frozen=True):
    state: Any


class Error(Event, frozen=True):
    """The run failed. The stream raises `error` next."""

    node: str | None
    error: BaseException

"""The typed events of `stream_mode="events"`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from msgspec import Struct

from actorgraph.commands import Interrupt, Send


class Event(Struct, frozen=True):
    """Something that happened in superstep `step` of a run."""

    step: int


class _TaskEvent(Event, frozen=True, dict=True):
    node: str
    task_id: str

    def with_state(self, read: Callable[[], Any]) -> Self:
        vars(self)["_read"] = read
        return self

    @cached_property
    def state(self) -> Any:
        """A private copy, made when it is first read. It is no field, so it is not compared, shown or pickled."""
        return vars(self).get("_read", lambda: None)()


class NodeStart(_TaskEvent, frozen=True):
    """An attempt began. `state` is the state that the step began with."""

    attempt: int


class NodeEnd(_TaskEvent, frozen=True):
    """A task succeeded. `state` has its `update` applied, but not those of its siblings."""

    update: Any
    goto: tuple[str | Send, ...] = ()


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

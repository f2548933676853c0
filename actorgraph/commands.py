"""The values that steer a run: what nodes and routers return, and what a pause reports."""

from collections.abc import Sequence
from typing import Any, ClassVar, Final, Generic

from msgspec import Struct
from typing_extensions import TypeVar

START: Final = "__start__"
END: Final = "__end__"
INTERRUPT: Final = "__interrupt__"

_Target = TypeVar("_Target", default=Any)


class Send(Struct, frozen=True):
    """Run `node` in the next step on `arg`, in place of the state."""

    node: str
    arg: Any


class Command(Struct, Generic[_Target], frozen=True, kw_only=True, repr_omit_defaults=True):
    """An update together with where to go next; as an input, also the answer to a pause."""

    PARENT: ClassVar[str] = "__parent__"

    update: Any = None
    goto: str | Send | Sequence[str | Send] = ()
    route: str | Sequence[str] = ()
    """Labels of the node's `add_conditional_edges(source, {label: target})`."""
    resume: Any = None
    graph: str | None = None


class Overwrite(Struct, frozen=True):
    """Set a key to `value` without calling its reducer."""

    value: Any


class Interrupt(Struct, frozen=True):
    """A question that a node asked with `interrupt()`."""

    value: Any
    id: str = ""


class GraphInterrupt(BaseException):
    """Unwinds a node that paused. No `Exception`, so that `except Exception` cannot swallow the pause."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)
        self.interrupts = tuple(interrupts)


class ParentCommand(BaseException):
    """Carries a subgraph's `Command(graph=Command.PARENT)` out through the node that called it."""

    def __init__(self, commands: Sequence[Command[Any]]) -> None:
        super().__init__(commands)
        self.commands = list(commands)

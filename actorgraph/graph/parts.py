"""The parts of a graph: nodes and the kinds of edge."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from actorgraph.errors import GraphConfigError
from actorgraph.graph.calls import Call
from actorgraph.graph.policies import NO_POLICY, NodePolicy

Origin = Literal["compiled", "injected", "planned"]


def is_runnable(action: Any) -> bool:
    """Whether it is called through its methods, as a compiled graph, a `ToolNode` or a LangChain runnable is."""
    return hasattr(action, "invoke") and hasattr(action, "ainvoke")


class Node(Struct, eq=False, weakref=True):
    """One node. Replacing it makes a new `Node`, which gets a new actor."""

    name: str
    call: Call
    options: dict[str, Any] = {}
    """Its own policy keywords; `policy` adds the graph's defaults."""
    input_schema: Any = None
    destinations: tuple[str, ...] = ()
    defer: bool | None = None
    metadata: Mapping[str, Any] | None = None
    input_mapper: Any = None
    output_mapper: Any = None
    origin: Origin = "compiled"
    policy: NodePolicy = NO_POLICY
    actor: Any = None
    """Set by the runtime on first use, so that the actor lives exactly as long as its node."""

    @property
    def subgraph(self) -> Any:
        """The compiled graph that this node runs, or None."""
        return self.call.fn if hasattr(self.call.fn, "topology") else None

    @property
    def called(self) -> Any:
        """The compiled graph that the node's own code refers to, if any, for reading its checkpoints."""
        fn = inspect.unwrap(self.call.fn) if inspect.isfunction(self.call.fn) else None
        if not inspect.isfunction(fn):
            return None
        with suppress(ValueError):  # A variable of the closure is not set yet.
            seen = inspect.getclosurevars(fn)
            values = (*seen.nonlocals.values(), *seen.globals.values())
            return next((each for each in values if hasattr(type(each), "run_as_node")), None)
        return None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the node's function on its own, with no policy and no actor."""
        fn = self.call.fn
        if self.call.is_stateful:
            raise GraphConfigError(
                f"node {self.name!r} is stateful, and its instance belongs to its actor.\n"
                f"Call an instance of your own, or run the graph with start_at={self.name!r}."
            )
        return (fn.invoke if is_runnable(fn) else fn)(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<Node {self.name!r}>"


class Branch(Struct, frozen=True, eq=False):
    """Conditional edges. With no `router`, the node picks a label with `Command(route=...)`."""

    router: Call | None
    paths: dict[Any, str] | None
    """Targets by label. None where the router declares nothing, and so may name any node."""


class Join(Struct, frozen=True):
    """`add_edge([a, b], target)`: the target runs once every source has."""

    sources: tuple[str, ...]
    target: str


class Edge(NamedTuple):
    """One declared way from a node to another, as `graph.edges` lists it."""

    source: str
    target: str
    kind: Literal["plain", "conditional", "join", "goto", "fallback"] = "plain"
    label: Any = None

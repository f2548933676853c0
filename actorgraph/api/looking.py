"""The calls that describe a graph's structure."""

from collections.abc import Iterable, Mapping
from inspect import isawaitable
from types import MappingProxyType
from typing import Any, Self

from msgspec.structs import asdict

from actorgraph.actors.bodies import wait_for
from actorgraph.actors.request import Options
from actorgraph.api.base import GraphBase, State
from actorgraph.commands import END, START
from actorgraph.engine.barrier import name_of_target, resolve
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.calls import Call
from actorgraph.graph.definitions import write_definition
from actorgraph.graph.drawings import draw
from actorgraph.graph.parts import Edge, Node
from actorgraph.graph.picture import picture_of
from actorgraph.graph.policies import NodePolicy
from actorgraph.graph.validation import remarks, unreachable_nodes
from actorgraph.state.channels import Values
from actorgraph.state.results import NOTHING, as_targets, read_result


class Looking(GraphBase[State]):
    @property
    def nodes(self) -> Mapping[str, Node]:
        """By name; `nodes.get(name)` is None if there is none. Each can be called on its own, with a state."""
        return MappingProxyType(self.topology.nodes)

    @property
    def edges(self) -> list[Edge]:
        return list(self.topology.edges())

    @property
    def entry_nodes(self) -> list[str]:
        return sorted(set(self.topology.successors.get(START, ())) - {END})

    @property
    def can_pause(self) -> bool:
        """Whether the graph has a gate. Whether a node will call `interrupt` cannot be seen."""
        return bool(self.interrupt_before or self.interrupt_after)

    def _node(self, name: str) -> Node:
        if (node := self.topology.nodes.get(name)) is None:
            raise GraphConfigError(f"there is no node {name!r}. {nearest(name, self.topology.nodes)}")
        return node

    def policy_for(self, node: str) -> NodePolicy:
        return self._node(node).policy

    def upstream_nodes(self, node: str) -> list[str]:
        """The nodes with a declared edge to this one."""
        name = node if node == END else self._node(node).name
        return sorted(each for each, targets in self.topology.successors.items() if name in targets and each != START)

    def next_nodes(self, executed: Iterable[str], state: Any) -> list[str]:
        """Where the edges out of these nodes lead for this state. Calls their routers."""
        return sorted(self._targets(executed, state) - {END})

    def leads_to_end(self, executed: Iterable[str], state: Any) -> bool:
        return END in self._targets(executed, state)

    def route_dispatches(self, executed: Iterable[str], state: Any) -> list[tuple[str, list[str]]]:
        """What each router of these nodes chooses for this state, as (source, targets). `END` is a target too."""
        topology = self.topology
        view = topology.schema.view(self._values(state))
        return [
            (source, self._chosen(source, branch.router, branch.paths, view))
            for source in self._sources(executed)
            for branch in topology.branches.get(source, ())
            if branch.router
        ]

    def _sources(self, executed: Iterable[str]) -> list[str]:
        names = dict.fromkeys([executed] if isinstance(executed, str) else executed)
        return [name if name == START else self._node(name).name for name in names]

    def _chosen(self, source: str, router: Call, paths: dict[Any, str] | None, view: Values) -> list[str]:
        outside = {"config": {"configurable": {}, **self.config}, "store": self.store}
        extras = {extra: outside.get(extra) for extra in router.wants}
        answer = router.fn(self.topology.schema.readers[router.takes](view, None), **extras)
        if isawaitable(answer):
            answer = wait_for(answer)
        chosen = (resolve(self.topology, source, each, paths) for each in as_targets(answer))
        return [name_of_target(targets[0]) if targets else END for targets in chosen]

    def _targets(self, executed: Iterable[str], state: Any) -> set[str]:
        topology, sources = self.topology, self._sources(executed)
        targets = {join.target for join in topology.joins if set(sources).issuperset(join.sources)}
        for source in sources:
            has_way_out = topology.successors.get(source) or source in topology.branches
            targets.update(topology.targets.get(source, ()) if has_way_out else (END,))
        return targets.union(*(chosen for _, chosen in self.route_dispatches(sources, state)))

    def _values(self, state: Any) -> Values:
        result = read_result(self.topology.schema, START, state, NOTHING, {})
        return {key: value for update in result.writes for key, value in update.items()}

    def state_schema(self) -> dict[str, str]:
        """Each key, with the name of its reducer or channel."""
        return {key: channel.name for key, channel in sorted(self.topology.schema.channels.items())}

    def validate_state(self, state: Any) -> None:
        """Raise unless `state` has the schema's required keys, no others, and values of the declared types."""
        self.topology.schema.check_types(self._values(state))

    def validate(self) -> list[str]:
        """What is allowed but probably not meant: repeated edges, unreachable nodes. Faults never compile."""
        return remarks(self.topology)

    def get_graph(self, *, xray: bool | int = False) -> Self:
        """The graph itself, which has `nodes`, `edges` and the drawings that LangGraph keeps behind this call."""
        if xray:
            raise GraphConfigError("a drawing shows each subgraph as one node. Leave out xray, and draw it separately.")
        return self

    def draw_mermaid(self) -> str:
        return self._draw("mermaid")

    def draw_ascii(self) -> str:
        return self._draw("ascii")

    def _draw(self, format: str) -> str:
        return draw(picture_of(self.topology, self.interrupt_before, self.interrupt_after), format)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """JupyterLab draws the Mermaid itself; other front ends show the text."""
        return {"text/vnd.mermaid": self.draw_mermaid(), "text/plain": self.draw_ascii()}

    def to_definition(self, registry: Mapping[str, Any] | None = None, format: str | None = None) -> Any:
        """The graph as plain data, or as "json", "yaml" or "toml" text. Code goes by its name in `registry`."""
        defaults = asdict(Options())
        options = {name: value for name, value in asdict(self.options).items() if value != defaults[name]}
        options |= {"strict_channels": self.topology.schema.strict_channels, "context_schema": self.context_schema}
        if any(unreachable_nodes(self.topology)):  # An edit may leave some.
            options["allow_unreachable"] = True
        registry = registry or self.options.registry
        return write_definition(self.topology, name=self.name, registry=registry, options=options, format=format)

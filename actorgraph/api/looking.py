"""The calls that describe a graph's structure."""

from collections.abc import Iterable, Mapping
from inspect import isawaitable
from types import MappingProxyType
from typing import Any, Self

from actorgraph.actors.request import Options
from actorgraph.actors.workers import free_depth, kept_loop, wait_on
from actorgraph.api.base import GraphBase, State
from actorgraph.commands import END, START
from actorgraph.engine.barrier import name_of_target, resolve
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph import definitions, drawings
from actorgraph.graph.parts import Edge, Node
from actorgraph.graph.policies import NodePolicy
from actorgraph.graph.validation import remarks
from actorgraph.state.results import NOTHING, read_result

_DEFINED_OPTIONS = ("recursion_limit", "max_concurrency", "allow_cycles", "allow_unreachable", "version")


class Looking(GraphBase[State]):
    @property
    def nodes(self) -> Mapping[str, Node]:
        """By name. Each can be called on its own, with a state."""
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

    def _targets(self, executed: Iterable[str], state: Any) -> set[str]:
        topology, names = self.topology, {executed} if isinstance(executed, str) else set(executed)
        view = topology.schema.view(self._values(state))
        targets = {join.target for join in topology.joins if names.issuperset(join.sources)}
        for name in names:
            declared = topology.successors.get(name if name == START else self._node(name).name)
            targets.update(topology.targets.get(name, () if declared or name in topology.branches else (END,)))
            for branch in topology.branches.get(name, ()):
                if router := branch.router:
                    outside = {"config": {"configurable": {}, **self.config}, "store": self.store}
                    extras = {extra: outside.get(extra) for extra in router.wants}
                    answer = router.fn(topology.schema.reader(router.takes)(view, None), **extras)
                    answer = wait_on(kept_loop(free_depth(0)), answer) if isawaitable(answer) else answer
                    chosen = resolve(topology, name, answer, branch.paths)
                    is_whole = len(chosen) == (len(answer) if isinstance(answer, list | tuple) else 1)
                    targets.update(map(name_of_target, chosen), () if is_whole else (END,))
        return targets

    def _values(self, state: Any) -> dict[str, Any]:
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

    def _gates(self) -> dict[str, Any]:
        return {"gates_before": self.interrupt_before, "gates_after": self.interrupt_after}

    def get_graph(self) -> Self:
        """The graph itself, which has `nodes`, `edges` and the drawings that LangGraph keeps behind this call."""
        return self

    def draw_mermaid(self) -> str:
        return drawings.draw_mermaid(self.topology, **self._gates())

    def draw_ascii(self) -> str:
        return drawings.draw_ascii(self.topology, **self._gates())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return drawings.notebook_bundle(self.topology, **self._gates())

    def to_definition(self, registry: Mapping[str, Any] | None = None, format: Any = None) -> Any:
        """The graph as plain data, or as "json", "yaml" or "toml" text. Code goes by its name in `registry`."""
        plain = Options()
        options = {
            n: getattr(self.options, n) for n in _DEFINED_OPTIONS if getattr(self.options, n) != getattr(plain, n)
        }
        options |= {n: list(getattr(self, n)) for n in ("interrupt_before", "interrupt_after") if getattr(self, n)}
        extras = {"strict_channels": self.topology.schema.strict_channels, "context_schema": self.context_schema}
        options |= {name: value for name, value in extras.items() if value is not None}
        registry = registry or self.options.registry or None
        return definitions.write_definition(
            self.topology, name=self.name, registry=registry, options=options, format=format
        )

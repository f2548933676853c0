"""One immutable version of a graph, with the lookups that a barrier needs."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from actorgraph.commands import END, START
from actorgraph.graph.blueprint import Blueprint, Edit
from actorgraph.graph.calls import name_of
from actorgraph.graph.parts import Branch, Edge, Join, Node, Origin
from actorgraph.graph.policies import NO_POLICY, NodePolicy
from actorgraph.graph.walks import finish_order
from actorgraph.state.schema import Schema


class Exits(Struct, frozen=True):
    """The ways out of one node."""

    targets: tuple[str, ...]
    """Sorted, each once, without END."""
    branches: tuple[Branch, ...]
    joins: tuple[Join, ...]


class _ExitsByNode(dict[str, Exits]):
    def __init__(self, targets: Mapping[str, Any], branches: Mapping[str, Any], joins: Mapping[str, Any]) -> None:
        self._targets, self._branches, self._joins = targets, branches, joins

    def __missing__(self, name: str) -> Exits:
        targets = tuple(sorted(set(self._targets.get(name, ())) - {END}))
        return self.setdefault(name, Exits(targets, self._branches.get(name, ()), tuple(self._joins.get(name, ()))))


class Topology:
    """Never changed once made, so any thread may read it. Lookups are worked out on first use."""

    def __init__(
        self, blueprint: Blueprint, schema: Schema, earlier: Self | None = None, origin: Origin = "compiled"
    ) -> None:
        self.version: int = earlier.version if earlier else 1
        if origin == "injected":  # A plan is one thread's own, and no new version of the shared graph.
            self.version += 1
        self.targets, self.branches = blueprint.targets.copy(), blueprint.branches.copy()
        self.joins = tuple(dict.fromkeys(blueprint.joins))
        self.defaults = blueprint.defaults
        kept = earlier.nodes if earlier and earlier.defaults == self.defaults else {}
        self.nodes: dict[str, Node] = {
            name: node if kept.get(name) is node else self._bound(node, earlier, origin)
            for name, node in blueprint.nodes.items()
        }
        takes = [node.input_schema for node in self.nodes.values() if node.input_schema]
        takes += [each.router.takes for group in self.branches.values() for each in group if each.router]
        self.schema = schema.extended(filter(None, takes), blueprint.rules)
        self.first_outline: dict[str, Any] | None = (earlier.first_outline or earlier.outline) if earlier else None
        """The outline as compiled, if this version is a later one."""
        self.exits = _ExitsByNode(self.targets, self.branches, self._joins_from)

    def _bound(self, node: Node, earlier: Self | None, origin: Origin) -> Node:
        """The node under this version's defaults. It keeps its actor while its code and policy stay the same."""
        options = self.defaults | node.options
        if options.get("fallback") == node.name and "fallback" not in node.options:
            del options["fallback"]
        policy = NodePolicy(**options) if options else NO_POLICY
        old = earlier and earlier.nodes.get(node.name)
        if old and old.call is node.call:
            return replace(node, policy=policy, actor=old.actor if old.policy == policy else None)
        return replace(node, policy=policy, actor=None, origin=origin)

    def blueprint(self) -> Edit:
        """A mutable copy, to make the next version from."""
        edit = Edit()
        edit.nodes, edit.targets, edit.branches = self.nodes.copy(), self.targets.copy(), self.branches.copy()
        edit.joins, edit.defaults = self.joins, self.defaults
        return edit

    @cached_property
    def _joins_from(self) -> dict[str, list[Join]]:
        joins: dict[str, list[Join]] = {}
        for join in self.joins:
            for source in join.sources:
                joins.setdefault(source, []).append(join)
        return joins

    def edges(self) -> Iterator[Edge]:
        """Every declared edge, once. A router that declares no targets has none."""
        for source, targets in self.targets.items():
            yield from (Edge(source, target) for target in dict.fromkeys(targets))
        for source, branches in self.branches.items():
            for branch in branches:
                for label, target in (branch.paths or {}).items():
                    yield Edge(source, target, "conditional", label)
        for join in self.joins:
            yield from (Edge(source, join.target, "join", join.sources) for source in join.sources)
        for name, node in self.nodes.items():
            yield from (Edge(name, target, "goto") for target in node.destinations)
            if node.policy.fallback:
                yield Edge(name, node.policy.fallback, "fallback")

    @cached_property
    def successors(self) -> dict[str, tuple[str, ...]]:
        """The targets of `edges()` by source, with repeats, and far quicker to make."""
        successors = self.targets.copy()

        def add(source: str, targets: Collection[str]) -> None:
            successors[source] = (*successors.get(source, ()), *targets)

        for source, branches in self.branches.items():
            for branch in branches:
                add(source, (branch.paths or {}).values())
        for source, joins in self._joins_from.items():
            add(source, [join.target for join in joins])
        for name, node in self.nodes.items():
            if node.destinations:
                add(name, node.destinations)
            if node.policy.fallback:
                add(name, (node.policy.fallback,))
        return successors

    @cached_property
    def open_routers(self) -> frozenset[str]:
        """The sources whose routers declare no targets."""
        return frozenset(name for name, group in self.branches.items() if any(b.paths is None for b in group))

    @cached_property
    def _finish_order(self) -> dict[str, int]:
        """An edge is forward if it leads to a lower rank."""
        return finish_order((START, *self.nodes), self.successors)

    @cached_property
    def waiters(self) -> dict[str, int]:
        """The nodes that may be held at a barrier, in graph order, each with its bit in `reach`."""
        plain = [(source, target) for source, targets in self.targets.items() for target in set(targets)]
        plain = [(source, target) for source, target in plain if source != START and target != END]
        incoming = Counter(target for _, target in plain)
        if len(incoming) < len(plain):  # Only then is the walk needed, to leave out the edges that close a loop.
            ranks = self._finish_order
            incoming = Counter(target for source, target in plain if ranks[target] < ranks[source])
        names = (n for n, node in self.nodes.items() if (incoming[n] > 1 if node.defer is None else node.defer))
        return {name: 1 << position for position, name in enumerate(names)}

    @cached_property
    def reach(self) -> dict[str, int]:
        """For each node, the bits of the waiters that forward edges lead to from it."""
        reach: dict[str, int] = {}
        for name in self._finish_order:
            bits = 0
            for target in self.successors.get(name, ()):
                if target in reach:
                    bits |= reach[target] | self.waiters.get(target, 0)
            reach[name] = bits
        return reach

    @cached_property
    def outline(self) -> dict[str, Any]:
        """The structure as plain data, for checkpoints and drawings: by node, what it runs and its edges out."""
        outline: dict[str, Any] = {START: {"edges": []}}
        for name, node in self.nodes.items():
            outline[name] = {"runs": name_of(node.call.fn), "origin": node.origin, "edges": []}
            if node.subgraph:
                outline[name]["subgraph"] = True
            if node.defer:
                outline[name]["defer"] = True
        for source, target, kind, label in self.edges():
            outline[source]["edges"].append([target, kind, str(label) if kind == "conditional" else None])
            if kind == "join":
                outline[source].setdefault("joins", []).append(list(label))
        for source in self.open_routers:
            routers = (each.router for each in self.branches[source] if each.paths is None)
            outline[source]["routers"] = [name_of(router.fn) for router in routers if router]
        return outline


def with_gates(outline: Mapping[str, Any], before: Collection[str], after: Collection[str]) -> dict[str, Any]:
    """A copy of an outline in which the gated nodes are marked. Gates are options of a run, and no part of a graph."""
    gated = dict(outline)
    for mark, names in (("pause_before", before), ("pause_after", after)):
        for name in gated.keys() - {START} if "*" in names else gated.keys() & names:
            gated[name] = gated[name] | {mark: True}
    return gated

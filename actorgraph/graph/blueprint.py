"""The mutable description of a graph, shared by the builder, by edits and by plans."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from types import FunctionType
from typing import Any, Self, Unpack

from msgspec.structs import replace

from actorgraph.commands import END, INTERRUPT, START
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.calls import Call, inspect_call, name_of
from actorgraph.graph.parts import Branch, Join, Node, is_runnable
from actorgraph.graph.policies import PolicyOptions, checked_options

Router = Callable[..., Any]
PathMap = Mapping[Any, str] | Sequence[str]


class Blueprint:
    """Nodes and edges, in the order declared. Every method chains; nothing is checked against the whole."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.targets: dict[str, tuple[str, ...]] = {}
        """Plain edges by source, with any repeats."""
        self.branches: dict[str, tuple[Branch, ...]] = {}
        self.joins: tuple[Join, ...] = ()
        self.rules: dict[str, Any] = {}
        self.defaults: dict[str, Any] = {}

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        input_schema: Any = None,
        destinations: Iterable[str] | None = None,
        defer: bool | None = None,
        metadata: Mapping[str, Any] | None = None,
        **policy: Unpack[PolicyOptions],
    ) -> Self:
        """Add a function, a stateful class or a compiled graph. Given alone, it is known by its own name."""
        name, action = (node, action) if isinstance(node, str) else (name_of(node), node)
        name = _plain(name)
        if name in self.nodes:
            raise GraphConfigError(f"there is already a node named {name!r}. Give this one another name.")
        if name in (START, END, INTERRUPT, ""):
            raise GraphConfigError(f"a node cannot be named {name!r}. Give it another name.")
        call = _node_call(name, action)
        leads_to = call.leads_to if destinations is None else _several(destinations)
        options = checked_options(policy) if policy else {}
        takes = input_schema or call.takes
        self.nodes[name] = Node(name, call, options, takes, tuple(map(_plain, leads_to)), defer, metadata)
        return self

    def add_subgraph(
        self,
        name: str,
        graph: Any,
        input_mapper: Callable[[Any], Any] | None = None,
        output_mapper: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> Self:
        """Add a compiled graph whose input is made from the state, and whose output is made into an update."""
        if not hasattr(graph, "topology"):
            raise GraphConfigError(f"subgraph {name!r} must be a compiled graph. Call its compile() first.")
        self.add_node(name, graph, **options)
        self.nodes[name] = replace(self.nodes[name], input_mapper=input_mapper, output_mapper=output_mapper)
        return self

    def add_sequence(self, nodes: Iterable[Any]) -> Self:
        """Add functions or (name, function) pairs, each followed by the next."""
        named = [each if isinstance(each, tuple) else (name_of(each), each) for each in nodes]
        if not named:
            raise GraphConfigError("add_sequence needs at least one node.")
        for name, action in named:
            self.add_node(name, action)
        for (source, _), (target, _) in pairwise(named):
            self.add_edge(source, target)
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run the target after the source or, given several sources, once all of them have run."""
        if not isinstance(end_key, str):
            raise GraphConfigError(f"an edge leads to one name, not {end_key!r}. See add_parallel_edges.")
        if isinstance(start_key, str):
            source = _plain(start_key)
            self.targets[source] = (*self.targets.get(source, ()), _plain(end_key))
        elif isinstance(start_key, list | tuple | set) and start_key:
            self.joins += (Join(tuple(sorted(set(map(_plain, start_key)))), _plain(end_key)),)
        else:
            raise GraphConfigError(f"an edge starts at a name or a list of names, not {start_key!r}.")
        return self

    def add_parallel_edges(self, source: str, targets: Iterable[str]) -> Self:
        for target in _several(targets):
            self.add_edge(source, target)
        return self

    def add_conditional_edges(
        self, source: str, path: Router | Mapping[Any, str], path_map: PathMap | None = None
    ) -> Self:
        """Go where a router says or, given only a map, where the node's `Command(route=label)` says."""
        router = None
        if isinstance(path, Mapping):
            path_map = path
        else:
            router = inspect_call(
                path if callable(path) else getattr(path, "invoke", path), f"the router of {source!r}"
            )
            path_map = (router.leads_to or None) if path_map is None else path_map
        if path_map is not None and not isinstance(path_map, Mapping):
            path_map = {target: target for target in _several(path_map)}
        paths = None if path_map is None else {label: _plain(target) for label, target in path_map.items()}
        source = _plain(source)
        self.branches[source] = (*self.branches.get(source, ()), Branch(router, paths))
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Router, path_map: PathMap | None = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def add_reducer(self, key: str, reducer: Any) -> Self:
        """Give a key a channel or a two-argument function, as `Annotated` would."""
        self.rules[key] = reducer
        return self

    def with_policy(self, node: str, **policy: Unpack[PolicyOptions]) -> Self:
        """Set some of a node's policy keywords, and keep the rest."""
        old = self._node(node)
        self.nodes[node] = replace(old, options=old.options | checked_options(policy), actor=None)
        return self

    def set_node_defaults(self, **policy: Unpack[PolicyOptions]) -> Self:
        """Set policy keywords for every node that does not set them itself."""
        self.defaults = self.defaults | checked_options(policy)
        return self

    def _node(self, name: str) -> Node:
        if name not in self.nodes:
            raise GraphConfigError(f"there is no node {name!r}. {nearest(name, self.nodes)}")
        return self.nodes[name]

    def include(self, other: "Blueprint") -> Self:
        """Add all of another blueprint. Its nodes take the place of any with the same names."""
        self.nodes |= other.nodes
        self.targets |= {name: self.targets.get(name, ()) + more for name, more in other.targets.items()}
        self.branches |= {name: self.branches.get(name, ()) + more for name, more in other.branches.items()}
        self.joins += other.joins
        self.rules |= other.rules
        self.defaults = self.defaults | other.defaults
        return self


class Edit(Blueprint):
    """A blueprint of a running graph, which may also lose parts."""

    def replace_node(self, name: str, action: Any, **options: Any) -> Self:
        """Swap a node's code. It keeps its edges, and the options that are not given here."""
        old = self._node(name)
        kept = {"defer": old.defer, "metadata": old.metadata, **old.options}
        if old.destinations != old.call.leads_to:
            kept["destinations"] = old.destinations
        if old.input_schema is not old.call.takes:
            kept["input_schema"] = old.input_schema
        new = Blueprint().add_node(name, action, **kept | options).nodes[name]
        if new.subgraph:
            new.input_mapper, new.output_mapper = old.input_mapper, old.output_mapper
        self.nodes[name] = new
        return self

    def remove_node(self, name: str) -> Self:
        """Remove a node with its plain edges, its joins and its routers.

        A label, destination or fallback that still names it makes the edit fail.
        """
        self._node(name)
        del self.nodes[name]
        disconnect(self, name)
        return self

    def remove_edge(self, source: str | Sequence[str], target: str) -> Self:
        """Remove every way from `source` to `target` but a fallback: plain, labelled, or a destination."""
        before = (self.joins, self.targets.copy(), self.branches.copy(), self.nodes.copy())
        if not isinstance(source, str):
            self.joins = tuple(join for join in self.joins if join != Join(tuple(sorted(set(source))), target))
        else:
            _set_or_drop(self.targets, source, _all_but(self.targets.get(source, ()), target))
            branches = (_without(branch, target) for branch in self.branches.get(source, ()))
            _set_or_drop(self.branches, source, tuple(branch for branch in branches if branch.paths != {}))
            if (node := self.nodes.get(source)) and target in node.destinations:
                self.nodes[source] = replace(node, destinations=_all_but(node.destinations, target))
        if before == (self.joins, self.targets, self.branches, self.nodes):
            raise GraphConfigError(f"there is no edge from {source!r} to {target!r}. graph.edges lists them.")
        return self


def disconnect(blueprint: Blueprint, name: str) -> None:
    """Remove the plain edges to and from a name, its routers, and its place in joins."""
    blueprint.targets.pop(name, None)
    blueprint.branches.pop(name, None)
    for source in [source for source, targets in blueprint.targets.items() if name in targets]:
        _set_or_drop(blueprint.targets, source, _all_but(blueprint.targets[source], name))
    joins = (Join(_all_but(join.sources, name), join.target) for join in blueprint.joins)
    blueprint.joins = tuple(join for join in joins if join.sources and join.target != name)


def _set_or_drop(by_source: dict[str, tuple[Any, ...]], source: str, left: tuple[Any, ...]) -> None:
    if left:
        by_source[source] = left
    else:
        by_source.pop(source, None)


def _all_but(names: tuple[str, ...], unwanted: str) -> tuple[str, ...]:
    return tuple(name for name in names if name != unwanted)


def _without(branch: Branch, target: str) -> Branch:
    if branch.paths is None or target not in branch.paths.values():
        return branch
    return Branch(branch.router, {label: each for label, each in branch.paths.items() if each != target})


def _node_call(name: str, action: Any) -> Call:
    if type(action) is not FunctionType:
        _refuse_unusable(name, type(action.func if isinstance(action, partial) else action))
    if is_runnable(action):
        return Call(action)
    if isinstance(action, Blueprint):
        raise GraphConfigError(f"node {name!r} is a graph that is not compiled. Call its compile() first.")
    return inspect_call(action, f"node {name!r}")


def _refuse_unusable(name: str, cls: type) -> None:
    """Raise if an instance of `cls` can be called, but would not work as a node."""
    if hooks := [hook for hook in ("on_start", "on_stop") if callable(getattr(cls, hook, None))]:
        raise GraphConfigError(
            f"node {name!r} is an instance of {cls.__name__}, so its {' and '.join(hooks)} would never run.\n"
            f"Pass the class, or functools.partial({cls.__name__}, ...). "
            "To start and stop the instance yourself, pass its __call__ method."
        )
    if any(base.__name__ == "ToolNode" and base.__module__.startswith("langgraph.") for base in cls.__mro__):
        raise GraphConfigError(f"node {name!r} is LangGraph's ToolNode. Import ToolNode from actorgraph.")


def _several(names: Iterable[str]) -> Iterable[str]:
    return (names,) if isinstance(names, str) else names


def _plain(name: Any) -> Any:
    """The text of a string enum's member, so that it is stored and shown as a name."""
    return name if type(name) is str or not isinstance(name, str) else str.__str__(name)

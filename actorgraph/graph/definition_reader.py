"""Builds a blueprint from the data of a definition."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from actorgraph.commands import END, START
from actorgraph.errors import GraphConfigError
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.definition_policies import POLICY_FIELDS, read_policies
from actorgraph.graph.definition_values import Value, brief
from actorgraph.graph.registry import CHANNELS, LABELS, SCHEMAS, Registry
from actorgraph.state.channels import NamedBarrierValue
from actorgraph.state.reducers import last_n
from actorgraph.state.shapes import checked_channel, shape_of

MAX_EDGES = 20_000
_MAX_FAULTS = 20
_MAPPERS = ("input_mapper", "output_mapper")
_NODE_FIELDS = ("run", "destinations", "defer", "metadata", "input_schema", *_MAPPERS, *POLICY_FIELDS)
_EDGE_FORMS = "[source, target], [[sources], target], or a mapping with from and one of to, router and paths"


class Reader:
    """Reads on after a wrong node or edge, so that one error can list several faults."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._blueprint = Blueprint()
        self._faults: list[str] = []
        self._ends = {"START": START, "END": END}
        self._edges = 0

    def blueprint(self, fields: Mapping[str, Value]) -> Blueprint:
        absent = Value(None)
        nodes = fields.get("nodes", absent).entries('a mapping by name, such as {"search": {"run": "find"}}')
        self._ends = {word: name for word, name in self._ends.items() if word not in nodes}
        for key, rule in fields.get("channels", absent).entries().items():
            with self._noting_faults():
                self._blueprint.add_reducer(key, self._channel(key, rule))
        with self._noting_faults():
            defaults = fields.get("defaults", absent).fields(POLICY_FIELDS)
            self._blueprint.set_node_defaults(**self._policies(defaults))
        for name, node in nodes.items():
            with self._noting_faults():
                self._add_node(name, node)
        for edge in fields.get("edges", absent).items():
            with self._noting_faults():
                self._add_edge(edge)
            if self._edges > MAX_EDGES:
                edge.fail(f"the definition has more than {MAX_EDGES:,} edges. Split it into subgraphs.")
        if self._faults:
            raise GraphConfigError(*self._faults)
        return self._blueprint

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except GraphConfigError as error:
            self._faults += error.faults
            if len(self._faults) >= _MAX_FAULTS:
                raise GraphConfigError(*self._faults) from None

    def schema(self, value: Value | None) -> Any:
        if value is None or value.data is None:
            return None
        cls = self._registry.find(value, SCHEMAS)
        with value.blamed():
            shape_of(cls)
        return cls

    def _channel(self, key: str, value: Value) -> Any:
        if isinstance(value.data, dict):
            given = value.fields(("last_n", "NamedBarrierValue"))
            if len(given) != 1:
                value.expected("either last_n or NamedBarrierValue")
            if "last_n" in given:
                return last_n(given["last_n"].whole())
            return NamedBarrierValue(names=map(self._label, given["NamedBarrierValue"].items()))
        rule = self._registry.find(value, CHANNELS)
        with value.blamed():
            channel = checked_channel(key, rule)
        if channel is None:
            value.expected("the name of a channel, or of a two-argument function")
        return rule

    def _add_node(self, name: str, value: Value) -> None:
        given = {"run": value} if isinstance(value.data, str) else value.fields(_NODE_FIELDS)
        code = self._registry.find(given.get("run", Value(name, value.path)))
        options = self._policies(given) | self._node_options(given)
        mappers = {key: self._function(given[key]) for key in _MAPPERS if key in given}
        with value.blamed():
            if mappers:
                self._blueprint.add_subgraph(name, code, **mappers, **options)
            else:
                self._blueprint.add_node(name, code, **options)

    def _node_options(self, given: Mapping[str, Value]) -> dict[str, Any]:
        readers: dict[str, Any] = {
            "destinations": lambda value: [self._node_name(each) for each in value.several()],
            "defer": Value.flag,
            "metadata": self._metadata,
            "input_schema": self.schema,
        }
        present = {key: value for key, value in given.items() if value.data is not None}
        return {key: read(present[key]) for key, read in readers.items() if key in present}

    def _policies(self, given: Mapping[str, Value]) -> dict[str, Any]:
        options = read_policies(given, self._registry)
        if options.get("fallback") is not None:
            options["fallback"] = self._node_name(given["fallback"])
        return options

    def _metadata(self, value: Value) -> Any:
        metadata = self._registry.find(value) if isinstance(value.data, str) else value.data
        if not isinstance(metadata, Mapping):
            value.expected("a mapping")
        return metadata

    def _function(self, value: Value) -> Any:
        code = self._registry.find(value)
        if not (callable(code) or hasattr(code, "invoke")):
            value.fail(f"the registry's {brief(value.data)} cannot be called. Name a function.")
        return code

    def _node_name(self, value: Value) -> str:
        if not (name := value.text()):
            value.expected("the name of a node")
        return self._ends.get(name, name)

    def _add_edge(self, value: Value) -> None:
        if isinstance(value.data, list) and len(value.data) == 2:
            return self._connect(*value.items())
        if not isinstance(value.data, dict):
            value.expected(_EDGE_FORMS)
        given = value.fields(("from", "to", "router", "paths"), required=("from",))
        if given.keys() == {"from", "to"}:
            return self._connect(given["from"], given["to"])
        if "to" in given or len(given) == 1:
            value.fail("an edge needs either `to`, or else `router`, `paths` or both. Choose one form.")
        return self._add_branch(value, given)

    def _connect(self, start: Value, end: Value) -> None:
        sources = [self._node_name(each) for each in start.several()]
        targets = [self._node_name(each) for each in end.several()]
        if not (sources and targets):
            (end if sources else start).expected("at least one node")
        self._edges += len(sources) * len(targets)
        if self._edges <= MAX_EDGES:
            for target in targets:
                self._blueprint.add_edge(sources if isinstance(start.data, list) else sources[0], target)

    def _add_branch(self, value: Value, given: Mapping[str, Value]) -> None:
        source = self._node_name(given["from"])
        paths = self._paths(given["paths"]) if "paths" in given else None
        path: Any = self._function(given["router"]) if "router" in given else paths
        self._edges += len(paths or ()) or 1
        with value.blamed():
            self._blueprint.add_conditional_edges(source, path, paths)

    def _paths(self, value: Value) -> dict[Any, str]:
        if isinstance(value.data, dict):
            return {label: self._node_name(value.child(label, name)) for label, name in value.data.items()}
        if not isinstance(value.data, list):
            value.expected("a mapping from labels to nodes, a list of nodes, or a list of [label, node]")
        paths: dict[Any, str] = {}
        for item in value.items():
            label, target = self._path(item)
            if label in paths:
                item.fail(f"the label {brief(label)} appears twice. Remove or rename one.")
            paths[label] = target
        return paths

    def _path(self, value: Value) -> tuple[Any, str]:
        if not isinstance(value.data, list):
            return self._node_name(value), self._node_name(value)
        if len(value.data) != 2:
            value.expected("[label, node]")
        label, target = value.items()
        return self._label(label), self._node_name(target)

    def _label(self, value: Value) -> Any:
        label = value.data
        if isinstance(label, dict):
            label = self._registry.find(value.fields(["named"], ["named"])["named"], LABELS)
        try:
            hash(label)
        except TypeError:
            value.expected("a label: text, a number, true, false, or {named: something in the registry}")
        return label

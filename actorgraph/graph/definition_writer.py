"""Turns nodes, edges and channels into the plain data of a definition."""

import math
from collections.abc import Mapping
from typing import Any

from actorgraph.errors import GraphConfigError
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.definition_policies import write_policies
from actorgraph.graph.definition_values import MAX_DEPTH, brief, plain_scalar
from actorgraph.graph.parts import Branch, Node
from actorgraph.graph.registry import CHANNELS, LABELS, SCHEMAS, Namer
from actorgraph.state.channels import NamedBarrierValue
from actorgraph.state.reducers import last_n

_METADATA_DEPTH = MAX_DEPTH - len(("nodes", "name", "metadata"))


class Writer:
    """Unless `strict`, what cannot be named is written under a name that will fail to load."""

    def __init__(self, registry: Mapping[str, Any] | None, *, strict: bool) -> None:
        self.namer, self._strict = Namer(registry, strict=strict), strict

    def nodes(self, blueprint: Blueprint) -> dict[str, Any]:
        return {name: self._node(node) for name, node in blueprint.nodes.items()}

    def _node(self, node: Node) -> dict[str, Any]:
        owner = f"node {node.name!r}"
        written: dict[str, Any] = {"run": self.namer.name(node.call.fn, owner)}
        for key in ("input_mapper", "output_mapper"):
            if (mapper := getattr(node, key)) is not None:
                written[key] = self.namer.name(mapper, f"the {key} of {owner}")
        if node.input_schema is not node.call.takes:
            written["input_schema"] = self.schema(node.input_schema, f"the input_schema of {owner}")
        if node.destinations or node.call.leads_to:
            written["destinations"] = list(node.destinations)
        if node.defer is not None:
            written["defer"] = bool(node.defer)
        if node.metadata is not None:
            written["metadata"] = self._metadata(node.metadata, f"the metadata of {owner}")
        return written | write_policies(node.options, self.namer, owner)

    def schema(self, cls: Any, place: str) -> str | None:
        return None if cls is None else self.namer.name(cls, place, SCHEMAS)

    def _metadata(self, metadata: Mapping[str, Any], place: str) -> Any:
        try:
            return _plain_data(metadata, _METADATA_DEPTH)
        except TypeError as error:
            name = self.namer.registered(metadata)
            if name is None and self._strict:
                raise GraphConfigError(
                    f"{place} holds {error}, which is not plain data. "
                    "Use text, numbers, lists and dicts, or put the whole mapping in the registry."
                ) from None
            return name or place

    def edges(self, blueprint: Blueprint) -> list[Any]:
        return [
            *([source, target] for source, targets in blueprint.targets.items() for target in targets),
            *([list(join.sources), join.target] for join in blueprint.joins),
            *(self._branch(source, each) for source, group in blueprint.branches.items() for each in group),
        ]

    def _branch(self, source: str, branch: Branch) -> dict[str, Any]:
        written: dict[str, Any] = {"from": source}
        if branch.router:
            written["router"] = self.namer.name(branch.router.fn, f"the router of {source!r}")
        if branch.paths is not None:
            written["paths"] = self._paths(branch.paths, f"a label of {source!r}")
        return written

    def _paths(self, paths: Mapping[Any, str], place: str) -> Any:
        if all(label == target for label, target in paths.items()):
            return list(paths.values())
        if all(isinstance(label, str) for label in paths):
            return {plain_scalar(label): target for label, target in paths.items()}
        # The keys of JSON and TOML are always text, so True would come back as "true".
        return [[self._label(label, place), target] for label, target in paths.items()]

    def _label(self, label: Any, place: str) -> Any:
        return plain_scalar(label) if _is_scalar(label) else {"named": self.namer.name(label, place, LABELS)}

    def channel(self, key: str, rule: Any) -> Any:
        place = f"the channel of {key!r}"
        if type(rule) is last_n:
            return {"last_n": rule.n}
        if type(rule) is NamedBarrierValue:
            return {"NamedBarrierValue": sorted((self._label(name, place) for name in rule.names), key=repr)}
        # An instance of any other built-in channel holds nothing that its class does not tell.
        return self.namer.name(type(rule) if type(rule) in CHANNELS.values() else rule, place, CHANNELS)


def _is_scalar(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str) or (isinstance(value, int) and value.bit_length() <= 64)


def _plain_data(value: Any, depth: int) -> Any:
    """A copy that every format can hold, or a TypeError that shows the part that none can."""
    if value is None or _is_scalar(value):
        return plain_scalar(value)
    if depth and isinstance(value, list | tuple):
        return [_plain_data(item, depth - 1) for item in value]
    if depth and isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {plain_scalar(key): _plain_data(item, depth - 1) for key, item in value.items()}
    raise TypeError(brief(value))

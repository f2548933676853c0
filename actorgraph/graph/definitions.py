"""Graphs as data. Code is named through the caller's registry, and never imported or evaluated."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from actorgraph.errors import GraphConfigError
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.definition_policies import write_policies
from actorgraph.graph.definition_reader import Reader
from actorgraph.graph.definition_text import parse, render
from actorgraph.graph.definition_values import Value, plain_scalar
from actorgraph.graph.definition_writer import Writer
from actorgraph.graph.registry import SCHEMAS, Names, Registry
from actorgraph.graph.topology import Topology

Source = Mapping[str, Any] | os.PathLike[str] | str | bytes

_FORMAT = 1
_FRAGMENT_FIELDS = ("nodes", "edges")
_SCHEMA_FIELDS = ("state_schema", "input_schema", "output_schema", "context_schema")
_FIELDS = (*_FRAGMENT_FIELDS, "name", *_SCHEMA_FIELDS, "channels", "defaults", "options", "format")


class Loaded(Struct, frozen=True):
    """All that a definition says. `options` are keywords of `compile`."""

    blueprint: Blueprint
    state_schema: Any
    input_schema: Any
    output_schema: Any
    context_schema: Any
    name: str | None
    options: dict[str, Any]


def write_definition(
    topology: Topology,
    *,
    name: str | None,
    registry: Names | None,
    options: Mapping[str, Any],
    format: str | None,
) -> dict[str, Any] | str:
    """Plain data, or text where a format is given. `options` may also hold the "context_schema"."""
    writer, blueprint = Writer(registry, strict=True), topology.blueprint()
    classes = _schema_classes(topology) | {"context_schema": options.get("context_schema")}
    written = {
        "format": _FORMAT,
        "name": plain_scalar(name),
        **{field: writer.schema(cls, f"the {field}") for field, cls in classes.items()},
        "channels": {key: writer.channel(key, rule) for key, rule in topology.schema.rules.items()},
        "options": _write_options(options),
        "defaults": write_policies(topology.defaults, writer.namer, "the node defaults"),
        "nodes": writer.nodes(blueprint),
        "edges": writer.edges(blueprint),
    }
    data = {field: value for field, value in written.items() if value or field in _FRAGMENT_FIELDS}
    return data if format is None else render(data, format)


def read_definition(definition: Source, registry: Names | None, *, format: str | None = None) -> Loaded:
    """Read a mapping, text, or the file at a path. Whether the graph is whole is for `compile` to say."""
    names = Registry(registry)
    try:
        return _load(parse(definition, format), names)
    except GraphConfigError as error:
        if not isinstance(definition, os.PathLike):
            raise
        raise GraphConfigError(*(f"{os.fspath(definition)}: {fault}" for fault in error.faults)) from None


def write_fragment(blueprint: Blueprint, registry: Names | None) -> dict[str, Any]:
    """A plan as plain data. Code that the registry lacks goes by its own name, for a later reader to find."""
    writer = Writer(registry, strict=False)
    return {"nodes": writer.nodes(blueprint), "edges": writer.edges(blueprint)}


def read_fragment(fragment: Mapping[str, Any] | str | bytes, registry: Names | None) -> Blueprint:
    """Read a plan: nodes and edges, which may name nodes outside it. Text may be in a Markdown fence."""
    return Reader(Registry(registry)).blueprint(parse(fragment).fields(_FRAGMENT_FIELDS))


def _schema_classes(topology: Topology) -> dict[str, Any]:
    schema = topology.schema
    state, input, output = (shape and shape.cls for shape in (schema.state, schema.input, schema.output))
    return {
        "state_schema": state,
        "input_schema": None if input is state else input,
        "output_schema": None if output is state else output,
    }


def _load(document: Value, registry: Registry) -> Loaded:
    # Checked first, since a later format would otherwise be reported as unknown fields.
    if isinstance(document.data, dict) and (format := document.data.get("format", _FORMAT)) != _FORMAT:
        document.child("format", format).expected(f"{_FORMAT}, or upgrade actorgraph to read a later format")
    fields = document.fields(_FIELDS)
    given = {field: value for field, value in fields.items() if value.data is not None}
    reader = Reader(registry)
    return Loaded(
        state_schema=reader.schema(given.get("state_schema")),
        input_schema=reader.schema(given.get("input_schema")),
        output_schema=reader.schema(given.get("output_schema")),
        context_schema=registry.find(given["context_schema"], SCHEMAS) if "context_schema" in given else None,
        name=given["name"].text() if "name" in given else None,
        options=_read_options(given.get("options", Value(None))),
        blueprint=reader.blueprint(fields),
    )


def _gates(value: Value) -> str | list[str]:
    return "*" if value.data == "*" else [each.text() for each in value.several()]


_OPTIONS = {
    "interrupt_before": _gates,
    "interrupt_after": _gates,
    "recursion_limit": Value.whole,
    "max_concurrency": Value.whole,
    "strict_channels": Value.flag,
    "allow_cycles": Value.flag,
    "allow_unreachable": Value.flag,
    "version": Value.whole,
}


def _read_options(options: Value) -> dict[str, Any]:
    given = options.fields(_OPTIONS)
    return {name: _OPTIONS[name](value) for name, value in given.items() if value.data is not None}


def _write_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _write_option(options[name]) for name in _OPTIONS if options.get(name) is not None}


def _write_option(value: Any) -> Any:
    is_several = isinstance(value, list | tuple | set | frozenset)
    return sorted(map(plain_scalar, value)) if is_several else plain_scalar(value)

"""Checks the options of `compile` and of each call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict

from actorgraph.actors.cache import InMemoryCache
from actorgraph.actors.clock import Clock
from actorgraph.actors.request import EVERY_NODE, Durability, Migration, Options
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.policies import RetentionPolicy, require
from actorgraph.graph.topology import Topology

Gates = Literal["*"] | Sequence[str] | None


class CompileOptions(TypedDict, total=False):
    """The keywords of `compile` that `with_config` can change too."""

    interrupt_before: Gates
    interrupt_after: Gates
    recursion_limit: int
    max_concurrency: int | None
    allow_cycles: bool
    allow_unreachable: bool
    retention: RetentionPolicy | None
    cache: InMemoryCache | None
    store: Any
    version: int
    migrations: Mapping[int, Any]
    registry: Mapping[str, Any]


class BuildOptions(CompileOptions, total=False):
    """All the keywords of `compile`."""

    name: str | None
    strict_channels: bool | None
    clock: Clock


class RunOptions(TypedDict, total=False):
    """The keywords of `invoke`, `stream` and the other calls that run a graph."""

    context: Any
    durability: Durability | None
    interrupt_before: Gates
    interrupt_after: Gates
    start_at: str | None
    if_busy: Literal["queue", "reject"]
    deadline: float | None
    """Seconds that the whole call may take."""
    planner: Any


def refuse_unknown(given: Iterable[str], known: Iterable[str], owner: str) -> None:
    for name in given:
        if name not in known:
            raise GraphConfigError(f"{owner} has no option {name!r}. {nearest(name, known)}")


def refuse_other(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise GraphConfigError(f"{name}={value!r} is not known. {nearest(value, choices)}")


def gates(given: Gates) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def unknown_gates(topology: Topology, *groups: Iterable[str]) -> Iterator[str]:
    for name in (name for group in groups for name in group):
        if name not in topology.nodes and name != EVERY_NODE:
            yield f"a gate names {name!r}, which is no node. {nearest(name, topology.nodes)}"


def migration_faults(topology: Topology, options: Options) -> Iterator[str]:
    """Migrations that would never run, or that would rename something to a name that nothing reads."""
    for version in options.migrations:
        if type(version) is not int or not 1 <= version < options.version:
            yield (
                f"migrations[{version!r}] would never run, since version={options.version}. "
                "migrations[n] takes version n to n + 1, from 1 on: raise version=, or renumber it."
            )
    steps = [(n, options.migrations[n]) for n in sorted(n for n in options.migrations if type(n) is int)]
    schema = topology.schema
    for version, name in _final_names([(n, each.rename_keys) for n, each in steps]):
        if not schema.knows(name):
            hint = nearest(name, schema.channels)
            yield f"migrations[{version}] renames a key to {name!r}, which the state lacks. {hint}"
    for version, name in _final_names([(n, each.rename_nodes) for n, each in steps]):
        if name not in topology.nodes:
            yield f"migrations[{version}] renames a node to {name!r}, which is no node. {nearest(name, topology.nodes)}"


def _final_names(steps: Sequence[tuple[int, Mapping[str, str]]]) -> Iterator[tuple[int, str]]:
    """The new names that no later step renames again, each with its version."""
    for at, (version, renames) in enumerate(steps):
        for name in renames.values():
            if not any(name in later for _, later in steps[at + 1 :]):
                yield version, name


def checked_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Compile options in the form that `Options` holds."""
    options = dict(given)
    for name in options.keys() & {"interrupt_before", "interrupt_after"}:
        options[name] = gates(options[name])
    for name in options.keys() & {"recursion_limit", "max_concurrency", "version"}:
        if not (name == "max_concurrency" and options[name] is None):
            require("compile", name, options[name], 1, whole=True)
    for name, kind in (("retention", RetentionPolicy), ("cache", InMemoryCache)):
        if not isinstance(options.get(name), kind | None):
            raise GraphConfigError(f"{name}={options[name]!r} must be actorgraph's {kind.__name__}.")
    if "migrations" in options:
        steps = (options["migrations"] or {}).items()
        options["migrations"] = {n: each if isinstance(each, Migration) else Migration(each) for n, each in steps}
    return options

"""Finds every structural fault of a graph at once."""

from collections import Counter
from collections.abc import Iterable, Iterator

from actorgraph.commands import END, START
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.policies import NO_POLICY
from actorgraph.graph.topology import Topology
from actorgraph.graph.walks import on_cycles, on_or_after_cycles, predecessors, reached


def validate(topology: Topology, *, allow_cycles: bool, allow_unreachable: bool, also: Iterable[str] = ()) -> None:
    """Raise `GraphConfigError` with all faults, and with those in `also`."""
    faults = [*_missing_entry(topology), *_unknown_nodes(topology), *_misplaced_policies(topology), *also]
    if not allow_unreachable:
        faults += unreachable_nodes(topology)
    if not allow_cycles:
        faults += _endless_loops(topology)
    if faults:
        raise GraphConfigError(*dict.fromkeys(faults))


def remarks(topology: Topology) -> list[str]:
    """What is allowed, but probably not meant."""
    repeats = [
        f"the edge from {source!r} to {target!r} is declared {times} times, and counts once."
        for source, targets in topology.targets.items()
        for target, times in Counter(targets).items()
        if times > 1
    ]
    return [*repeats, *unreachable_nodes(topology)]


def _missing_entry(topology: Topology) -> Iterator[str]:
    if START not in topology.targets and not topology.branches.get(START):
        yield "the graph has no entry. Add one with add_edge(START, node)."


def _unknown_nodes(topology: Topology) -> Iterator[str]:
    nodes = topology.nodes
    for source, targets in topology.successors.items():
        if source not in nodes and source != START:
            yield f"an edge starts at {source!r}, which is no node. {_hint(source, nodes)}"
        for target in targets:
            if target not in nodes and target != END:
                yield f"{source!r} leads to {target!r}, which is no node. {_hint(target, nodes)}"


def _hint(name: str, nodes: Iterable[str]) -> str:
    return f"Import {name} from actorgraph, and pass it unquoted." if name in ("START", "END") else nearest(name, nodes)


def _misplaced_policies(topology: Topology) -> Iterator[str]:
    for name, node in topology.nodes.items():
        if node.policy is NO_POLICY:
            continue
        if node.policy.fallback == name:
            yield f"{name!r} is its own fallback. Name another node, or give it a retry_policy."
        if node.options.get("restart_policy") and not node.call.is_stateful:
            yield f"{name!r} has a restart_policy but no instance to restart. Pass a class as the node."
        if node.policy.executor and (node.call.is_stateful or node.subgraph):
            yield f"{name!r} is a stateful node or a subgraph, which cannot run on an executor. Give it executor=None."
        for extra in node.call.wants if node.policy.executor else ():
            if extra in ("writer", "store"):
                yield f"{name!r} asks for {extra!r}, which cannot reach an executor. Return data, or drop `executor`."


def unreachable_nodes(topology: Topology) -> Iterator[str]:
    reachable = reached([START], topology.successors)
    if START in topology.successors and reachable.isdisjoint(topology.open_routers):
        for name in topology.nodes:
            if name not in reachable:
                yield (
                    f"nothing leads to {name!r}. Add an edge to it, name it in the destinations= of the "
                    "node that goes there, or compile with allow_unreachable=True."
                )


def _endless_loops(topology: Topology) -> Iterator[str]:
    successors = topology.successors
    looping = on_or_after_cycles(topology.nodes, successors)
    if plain := on_cycles(looping, topology.targets):
        yield (
            f"plain edges make a cycle of {_listed(plain, topology)}, which would never end. "
            "Make one of them conditional, or compile with allow_cycles=True."
        )
    ends = {END, *topology.open_routers, *(name for name in looping if not successors.get(name))}
    # A node that only declares where it may go can also go nowhere, and so end its branch.
    ends.update(name for name in looping if name not in topology.targets and name not in topology.branches)
    leaving: set[str] = reached(ends, predecessors(looping, successors))
    if endless := on_cycles(looping - leaving, successors) - plain:
        yield (
            f"the loop through {_listed(endless, topology)} has no way out. "
            "Add a route to END, or compile with allow_cycles=True."
        )


def _listed(names: set[str], topology: Topology) -> str:
    ordered = [repr(name) for name in topology.nodes if name in names]
    return ", ".join(ordered[:10]) + (f" and {len(ordered) - 10} more" if len(ordered) > 10 else "")

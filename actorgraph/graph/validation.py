"""Finds every structural fault of a graph at once."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from actorgraph.commands import END, START
from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.topology import Topology

_Successors = Mapping[str, Iterable[str]]


def validate(topology: Topology, *, allow_cycles: bool, allow_unreachable: bool, also: Iterable[str] = ()) -> None:
    """Raise `GraphConfigError` with all faults, and with those in `also`."""
    faults = [*_missing_entry(topology), *_unknown_nodes(topology), *_misplaced_policies(topology), *also]
    if not allow_unreachable:
        faults += _unreachable_nodes(topology)
    if not allow_cycles:
        faults += _endless_loops(topology)
    if faults:
        raise GraphConfigError(*faults)


def remarks(topology: Topology) -> list[str]:
    """What is allowed, but probably not meant."""
    repeats = [
        f"the edge from {source!r} to {target!r} is declared {times} times, and counts once."
        for source, targets in topology.targets.items()
        for target, times in Counter(targets).items()
        if times > 1
    ]
    return [*repeats, *_unreachable_nodes(topology)]


def _missing_entry(topology: Topology) -> Iterator[str]:
    if START not in topology.targets and not topology.branches.get(START):
        yield "the graph has no entry. Add one with add_edge(START, node)."


def _unknown_nodes(topology: Topology) -> Iterator[str]:
    nodes = topology.nodes
    for source, targets in topology.successors.items():
        if source not in nodes and source != START:
            yield f"an edge starts at {source!r}, which is no node. {nearest(source, nodes)}"
        for target in targets:
            if target not in nodes and target != END:
                yield f"{source!r} leads to {target!r}, which is no node. {nearest(target, nodes)}"


def _misplaced_policies(topology: Topology) -> Iterator[str]:
    for name, node in topology.nodes.items():
        if not node.options:
            continue
        if node.policy.fallback == name:
            yield f"{name!r} is its own fallback. Name another node, or give it a retry_policy."
        if node.options.get("restart_policy") and not node.call.is_stateful:
            yield f"{name!r} has a restart_policy but no instance to restart. Pass a class as the node."
        if node.policy.executor and (node.call.is_stateful or node.subgraph):
            yield f"{name!r} is a stateful node or a subgraph, which cannot run on an executor."
        for extra in node.call.wants if node.policy.executor else ():
            if extra in ("writer", "store"):
                yield f"{name!r} asks for {extra!r}, which cannot reach an executor. Return data, or drop `executor`."


def _reached(starts: Iterable[str], successors: _Successors) -> set[str]:
    pending = list(starts)
    reached = set(pending)
    while pending:
        for target in successors.get(pending.pop(), ()):
            if target not in reached:
                reached.add(target)
                pending.append(target)
    return reached


def _unreachable_nodes(topology: Topology) -> Iterator[str]:
    reached = _reached([START], topology.successors)
    if START in topology.successors and reached.isdisjoint(topology.open_routers):
        for name in topology.nodes:
            if name not in reached:
                yield (
                    f"nothing leads to {name!r}. Add an edge to it, name it in the destinations= of the "
                    "node that goes there, or compile with allow_unreachable=True."
                )


def _on_or_after_cycles(names: Collection[str], successors: _Successors) -> set[str]:
    """What is left of `names` after peeling off, again and again, those that none of them leads to."""
    incoming = dict.fromkeys(names, 0)
    for name in names:
        for target in successors.get(name, ()):
            if target in incoming:
                incoming[target] += 1
    free = [name for name, count in incoming.items() if not count]
    for name in free:
        for target in successors.get(name, ()):
            if target in incoming:
                incoming[target] -= 1
                if not incoming[target]:
                    free.append(target)
    return set(names).difference(free)


def _reversed(names: Iterable[str], successors: _Successors) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for name in names:
        for target in successors.get(name, ()):
            sources.setdefault(target, []).append(name)
    return sources


def _on_cycles(names: Collection[str], successors: _Successors) -> set[str]:
    suspects = _on_or_after_cycles(names, successors)
    sources = _reversed(suspects, successors)
    suspects = _on_or_after_cycles(suspects, sources)
    cyclic: set[str] = set()
    for name in suspects:  # Some only lead from one cycle to another.
        if name not in cyclic and name in (below := _reached(successors.get(name, ()), successors)):
            cyclic |= below & _reached([name], sources)
    return cyclic


def _endless_loops(topology: Topology) -> Iterator[str]:
    successors = topology.successors
    looping = _on_or_after_cycles(topology.nodes, successors)
    if plain := _on_cycles(looping, topology.targets):
        yield (
            f"plain edges make a cycle of {_listed(plain, topology)}, which would never end. "
            "Make one of them conditional, or compile with allow_cycles=True."
        )
    ends = {END, *topology.open_routers, *(name for name in looping if not successors.get(name))}
    # A node that only declares where it may go can also go nowhere, and so end its branch.
    ends.update(name for name in looping if name not in topology.targets and name not in topology.branches)
    trapped = looping - _reached(ends, _reversed(looping, successors))
    if endless := _on_cycles(trapped, successors) - plain:
        yield (
            f"the loop through {_listed(endless, topology)} has no way out. "
            "Add a route to END, or compile with allow_cycles=True."
        )


def _listed(names: set[str], topology: Topology) -> str:
    ordered = [repr(name) for name in topology.nodes if name in names]
    return ", ".join(ordered[:10]) + (f" and {len(ordered) - 10} more" if len(ordered) > 10 else "")

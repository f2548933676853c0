"""Which of the nodes that edges have reached run next, and which wait. Pure."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from actorgraph.commands import END, Send
from actorgraph.graph.parts import Join
from actorgraph.graph.topology import Topology

Arrivals = dict[Join, set[str]]
"""For each `add_edge([...], target)` that is partly met, the sources that have run."""


class Stranded(NamedTuple):
    """A join that the run left partly met."""

    node: str
    arrived: tuple[str, ...]
    missing: tuple[str, ...]


class _StepArrivals(dict[Join, set[str]]):
    """One barrier's own copy of the arrivals."""

    def __init__(self, earlier: Arrivals) -> None:
        super().__init__({join: set(sources) for join, sources in earlier.items()})
        self.met: set[Join] = set()


def arrive(joins: Iterable[Join], source: str, arrivals: Arrivals, reached: list[Any], *, in_place: bool) -> Arrivals:
    """Note that `source` ran, and add to `reached` the target of each join that this completes."""
    if not (in_place and isinstance(arrivals, _StepArrivals)):
        arrivals = _StepArrivals(arrivals)
    for join in joins:
        if join in arrivals.met:
            continue  # More tasks of the step that met it, such as `Send`s, do not begin its next round.
        sources = arrivals.setdefault(join, set())
        sources.add(source)
        if len(sources) == len(join.sources):
            del arrivals[join]
            arrivals.met.add(join)
            if join.target != END:
                reached.append(join.target)
    return arrivals


def carried(arrivals: Arrivals, topology: Topology, reached: list[Any]) -> Arrivals:
    """The arrivals after an edit: a join that lost sources keeps those of the rest, and may now be met."""
    kept: Arrivals = {}
    for old, arrived in arrivals.items():
        join = Join(tuple(name for name in old.sources if name in topology.nodes), old.target)
        for source in sorted(arrived.intersection(join.sources)) if join in topology.joins else ():
            kept = arrive((join,), source, kept, reached, in_place=True)
    return kept


def stranded(arrivals: Arrivals) -> tuple[Stranded, ...]:
    return tuple(
        Stranded(join.target, tuple(sorted(arrived)), tuple(sorted(set(join.sources) - arrived)))
        for join, arrived in arrivals.items()
    )


def release(
    topology: Topology, reached: list[Any], jumps: list[Any], held: tuple[str, ...]
) -> tuple[tuple[str | Send, ...], tuple[str, ...]]:
    """The next step's tasks in merge order, and the nodes still held. `jumps` and `Send`s never wait."""
    sends = [target for target in reached if type(target) is Send]
    names = {target for target in reached if type(target) is str}
    names.update(name for name in held if name in topology.nodes)
    waiters = topology.waiters
    waiting = sorted(names & waiters.keys(), key=waiters.__getitem__) if waiters else []
    names = names.difference(waiting).union(jumps)
    if waiting:
        names.update(_free(topology, waiting, {*names, *(send.node for send in sends)}))
    # A jump to a held node runs it now, which also serves the edges that had reached it.
    return (*sorted(names), *sends), tuple(name for name in waiting if name not in names)


def _free(topology: Topology, waiting: list[str], scheduled: set[str]) -> list[str]:
    awaited = 0
    for name in (*scheduled, *waiting):
        awaited |= topology.reach[name]
    unawaited = [name for name in waiting if not awaited & topology.waiters[name]]
    free = [name for name in unawaited if not topology.nodes[name].defer]
    return free if free or scheduled else unawaited[:1]

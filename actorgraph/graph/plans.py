"""How a planner's nodes and edges combine with the shared graph, and with a thread's earlier plans."""

from msgspec.structs import replace

from actorgraph.commands import END, START
from actorgraph.errors import GraphConfigError
from actorgraph.graph.blueprint import Blueprint, disconnect
from actorgraph.graph.parts import Branch
from actorgraph.graph.topology import Topology
from actorgraph.graph.walks import reached


def laid_over(shared: Topology, plan: Blueprint) -> Topology:
    return Topology(shared.blueprint().include(_fitted(plan, shared)), shared.schema, shared, "planned")


def _fitted(plan: Blueprint, shared: Topology) -> Blueprint:
    """A copy of the plan without its edges to and from nodes that an edit has removed since."""
    fitted = Blueprint().include(plan)
    named = {*plan.targets, *plan.branches, *(target for targets in plan.targets.values() for target in targets)}
    named.update(name for join in plan.joins for name in (*join.sources, join.target))
    for name in named - {START, END} - plan.nodes.keys() - shared.nodes.keys():
        disconnect(fitted, name)
    return fitted


def extended(shared: Topology, earlier: Blueprint, given: Blueprint) -> tuple[Blueprint, tuple[str, ...]]:
    """One plan of both, and where `given`'s edges from START lead. A node planned again loses its old edges out."""
    if taken := (given.nodes.keys() & shared.nodes.keys()) - earlier.nodes.keys():
        raise GraphConfigError(f"the plan adds {min(taken)!r}, which the graph has. Give it another name.")
    if given.rules or given.defaults:
        raise GraphConfigError("a plan holds only nodes and edges. Set reducers and defaults on the graph.")
    if START in given.branches:
        raise GraphConfigError("a plan cannot route from START. Choose in the planner, and add plain edges from START.")
    plan = _fitted(earlier, shared)
    for name in given.nodes:
        plan.targets.pop(name, None)
        plan.branches.pop(name, None)
    plan.include(given)
    plan.nodes |= {name: replace(node, actor=None) for name, node in given.nodes.items()}
    # A plan that is given again must not route twice, nor grow what is stored.
    plan.targets = {source: tuple(dict.fromkeys(targets)) for source, targets in plan.targets.items()}
    plan.branches = {source: _distinct(branches) for source, branches in plan.branches.items()}
    plan.joins = tuple(dict.fromkeys(plan.joins))
    return plan, plan.targets.pop(START, ())


def _distinct(branches: tuple[Branch, ...]) -> tuple[Branch, ...]:
    meanings = [(branch.router and branch.router.fn, branch.paths) for branch in branches]
    return tuple(branch for index, branch in enumerate(branches) if meanings.index(meanings[index]) == index)


def heads(whole: Topology, given: Blueprint) -> tuple[str, ...]:
    """The planned nodes that nothing leads to, and the first of each loop that nothing leads into."""
    new = given.nodes
    # Only this plan's own edges count: an earlier plan's edge into a name has long since been passed.
    sources = {*new, *given.targets, *given.branches, *(name for join in given.joins for name in join.sources)}
    inward = {source: new.keys() & whole.successors.get(source, ()) for source in sources}
    led_to = {target for source in new for target in inward[source]}
    covered = reached(sources - new.keys(), inward)
    starts = []
    for name in sorted(new, key=led_to.__contains__):
        if name not in covered:
            starts.append(name)
            covered |= reached([name], inward)
    return tuple(starts)

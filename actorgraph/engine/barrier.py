"""The superstep barrier: from one step's results to the next step's state and tasks.

Pure: no thread, clock or store. The only user code that it calls is reducers; routers go through `consult`.
"""

from collections.abc import Awaitable, Callable, Generator, Sequence
from inspect import isawaitable
from itertools import filterfalse
from typing import Any, Protocol

from msgspec import Struct

from actorgraph.commands import END, START, Send
from actorgraph.engine.joins import Arrivals, arrive, carried, release
from actorgraph.errors import UnknownRouteError, nearest
from actorgraph.graph.calls import Call
from actorgraph.graph.parts import Branch
from actorgraph.graph.topology import Exits, Topology
from actorgraph.state.channels import Values
from actorgraph.state.layouts import Layouts
from actorgraph.state.results import Result, as_targets
from actorgraph.state.schema import Schema

Target = str | Send


class Frame(Struct):
    """A run between two supersteps. Never changed once made."""

    values: Values
    view: Values
    next: tuple[Target, ...]
    """The next step's tasks in merge order: names sorted, then `Send`s as they were made."""
    step: int
    held: tuple[str, ...] = ()
    """Nodes that an edge has reached, and that wait for other work."""
    arrivals: Arrivals = {}
    waited: tuple[str, ...] = ()
    """Those of `next` that were held until now."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple([name_of_target(target) for target in self.next])


class Finished(Protocol):
    """A task that has its result."""

    name: str
    result: Result


class Done(Struct):
    """A result that no node of this run made: an input, or an update from outside."""

    name: str
    result: Result


class Routing(Protocol):
    """What the barrier needs from whoever runs it."""

    def consult(self, task: Any, router: Call, state: Any) -> Any:
        """Call a router, and return its answer or an awaitable of it."""

    routed: Callable[[str, list[Target]], None] | None
    """Told of each conditional choice."""
    layouts: Layouts


def name_of_target(target: Target) -> str:
    return target if isinstance(target, str) else target.node


def merge(schema: Schema, frame: Frame, done: Sequence[Finished], layouts: Layouts | None = None) -> Values:
    """The values after the step."""
    writes = done[0].result.writes if len(done) == 1 else ()
    if len(writes) == 1 and schema.all_plain(writes[0]) and not schema.ephemeral:
        return frame.values | writes[0]
    updates = [(task.name, update) for task in done for update in task.result.writes]
    return schema.reduce(frame.values, updates, frame.step + 1, layouts)


def route(
    topology: Topology,
    ran_on: Topology,
    frame: Frame,
    done: Sequence[Finished],
    values: Values,
    routing: Routing,
) -> Generator[Awaitable[Any], Any, Frame]:
    """The next frame, given the merged `values`. Yields the answer of an async router, to be awaited.

    `ran_on` is the version that the step began on, which knows the edges out of a node removed since.
    """
    schema = topology.schema
    view = schema.view(values) if schema.has_view else values
    reached: list[Target] = []
    jumps: list[Target] = []
    arrivals = frame.arrivals
    if topology is not ran_on and arrivals:
        arrivals = carried(arrivals, topology, reached)
    for task in done:
        name, result = task.name, task.result
        if result.parent:
            return Frame(values, view, (), frame.step + 1)
        if result.goto:
            jumps += _sends_apart(resolve(topology, name, result.goto), reached)
        if not result.follow_edges:
            continue
        is_current = topology is ran_on or name in topology.nodes or name == START
        exits = topology.exits[name] if is_current else _surviving(ran_on.exits[name], topology)
        reached.extend(exits.targets)
        if result.route:
            _check_labels(name, exits, result.route)
        for branch in exits.branches:
            if router := branch.router:
                seen = view if len(done) == 1 else _own_view(schema, frame, task, done, view)
                answer = routing.consult(task, router, schema.readers[router.takes](seen, routing.layouts))
                if type(answer) is not str:
                    answer = as_targets((yield answer) if isawaitable(answer) else answer)
            else:
                answer = _own_labels(name, branch, result)
            chosen = resolve(topology if is_current else ran_on, name, answer, branch.paths)
            reached.extend(chosen if is_current else _still_there(chosen, topology))
            if routing.routed:
                routing.routed(name, chosen)
        if exits.joins:
            arrivals = arrive(exits.joins, name, arrivals, reached, in_place=arrivals is not frame.arrivals)
    if len(reached) < 2 and not (jumps or frame.held or topology.waiters):
        return Frame(values, view, tuple(reached), frame.step + 1, (), arrivals)
    tasks, held = release(topology, reached, jumps, frame.held)
    waited = frame.held and tuple(filterfalse(held.__contains__, frame.held))
    return Frame(values, view, tasks, frame.step + 1, held, arrivals, waited)


def _own_view(schema: Schema, frame: Frame, task: Finished, done: Sequence[Finished], view: Values) -> Values:
    """A router sees its own node's writes, and not its siblings'."""
    if len(done) == 2 and done[1].name == START:  # That only holds the nodes that a planner starts.
        return view
    return schema.view(merge(schema, frame, (task,)))


def resolve(topology: Topology, source: str, answer: Any, paths: dict[Any, str] | None = None) -> list[Target]:
    """The tasks that a router's answer, or a `goto`, stands for."""
    nodes = topology.nodes
    if type(answer) is str and (target := paths.get(answer) if paths else answer) in nodes:
        return [target]
    chosen: list[Target] = []
    for each in answer if isinstance(answer, list | tuple | set | frozenset) else (answer,):
        if type(each) is Send:
            chosen.append(Send(_known(topology, source, each.node), each.arg))
        elif (target := each if paths is None else _look_up(source, paths, each)) != END:
            chosen.append(_known(topology, source, target))
    return chosen


def _known(topology: Topology, source: str, name: Any) -> str:
    if not isinstance(name, str) or name not in topology.nodes:
        hint = "Return END to stop there." if name is None else nearest(name, topology.nodes)
        raise UnknownRouteError(f"{source!r} leads to {name!r}, which is no node. {hint}")
    return topology.nodes[name].name


def _look_up(source: str, paths: dict[Any, str], label: Any) -> str:
    try:
        return paths[label]
    except (KeyError, TypeError):
        raise UnknownRouteError(
            f"{source!r} chose the route {label!r}, which it does not declare. {nearest(label, paths)}"
        ) from None


def _sends_apart(targets: list[Target], sends: list[Target]) -> list[Target]:
    """Return the names, and move the `Send`s to `sends`, which keeps all of them in the order made."""
    sends += [target for target in targets if type(target) is Send]
    return [target for target in targets if type(target) is str]


def _check_labels(source: str, exits: Exits, labels: tuple[str, ...]) -> None:
    paths = {k: v for branch in exits.branches if not branch.router for k, v in (branch.paths or {}).items()}
    for label in labels:
        _look_up(source, paths, label)


def _own_labels(source: str, branch: Branch, result: Result) -> list[str]:
    if not result.route and not result.goto:
        raise UnknownRouteError(
            f"{source!r} has labelled edges but chose no route. "
            f"Return Command(route=label), with one of {list(branch.paths or ())}."
        )
    return [label for label in result.route if label in (branch.paths or ())]


def _surviving(exits: Exits, topology: Topology) -> Exits:
    return Exits(_still_there(exits.targets, topology), exits.branches, ())


def _still_there(targets: Sequence[Any], topology: Topology) -> tuple[Any, ...]:
    return tuple(target for target in targets if name_of_target(target) in topology.nodes)


def blamed(topology: Topology, frame: Frame, done: Sequence[Finished]) -> list[Finished]:
    """The tasks whose results would fail a barrier even on their own."""
    culprits = []
    for task in done:
        try:
            topology.schema.view(merge(topology.schema, frame, (task,)))
            resolve(topology, task.name, task.result.goto)
            exits = topology.exits[task.name]
            _check_labels(task.name, exits, task.result.route)
            for branch in exits.branches if task.result.follow_edges else ():
                if not branch.router:
                    _own_labels(task.name, branch, task.result)
        except Exception:
            culprits.append(task)
    return culprits

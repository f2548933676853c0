"""Submitted tasks, and the nodes that a planner makes of them for one thread alone."""

import inspect
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from actorgraph.actors.guardian import Guardian
from actorgraph.actors.lanes import awaited_in
from actorgraph.actors.request import Options
from actorgraph.commands import START
from actorgraph.engine.barrier import Done
from actorgraph.errors import GraphConfigError, IncompatibleThreadError
from actorgraph.graph import definitions, plans
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.calls import name_of
from actorgraph.graph.parts import Node
from actorgraph.graph.topology import Topology
from actorgraph.graph.validation import validate
from actorgraph.state.channels import Values
from actorgraph.state.copies import copy
from actorgraph.state.results import Result
from actorgraph.store.records import Address

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

MAX_WAITING = 10_000
_KEPT_THREADS = 1024


class Plans(NamedTuple):
    """All of a thread's plans, as one."""

    fragment: dict[str, Any] | None
    """As a checkpoint keeps them."""
    blueprint: Blueprint


class Planning:
    """Lays a run's plans over the shared graph, whichever version that is. Runs in the run's turn."""

    def __init__(self, run: "Supervisor") -> None:
        self._run = run
        self.kept = Plans(None, Blueprint())
        """The plans so far, which a later run may `adopt`."""
        self._shared: Topology | None = None
        """The version of the graph that `_topology` was made from."""
        self._topology: Topology = run.topology
        self._stateful: dict[Node, None] = {}
        self._unstored: list[Any] = []
        """Tasks taken from an inbox in memory, which go back there unless their barrier passes."""
        self._stored: dict[bytes, Any] = {}
        """Tasks read from the thread, by their keys."""
        self._consumed: set[bytes] = set()
        """Keys of tasks that are planned, and whose deletion may not be committed yet."""
        self.inbox: deque[Any] = deque()
        """Tasks that the run's own nodes submitted, where it has no thread to store them on."""
        self.starts: tuple[str, ...] = ()
        """The nodes that the last plan starts at once."""

    def restore(self, fragment: dict[str, Any]) -> None:
        run = self._run
        address = Address(run.request.thread_id or "", run.request.ns)
        self.adopt(Plans(fragment, stored_plan(run.guardian, run.options, address, fragment)))
        self._keep()

    def adopt(self, kept: Plans) -> None:
        plan = Blueprint().include(kept.blueprint)
        # An instance ends with the run that started it.
        plan.nodes |= {name: replace(node, actor=None) for name, node in plan.nodes.items() if node.call.is_stateful}
        self.kept, self._shared = Plans(kept.fragment, plan), None
        self._run.topology = self.topology()

    def topology(self) -> Topology:
        shared = self._run.guardian.topology
        if shared is not self._shared:
            self._shared, self._topology = shared, self._laid_over(shared) if self.kept.fragment else shared
        return self._topology

    def _laid_over(self, shared: Topology) -> Topology:
        topology, planned = plans.laid_over(shared, self.kept.blueprint), self.kept.blueprint.nodes
        for name, earlier in planned.items():
            node = planned[name] = topology.nodes[name]
            if node.policy == earlier.policy:
                node.actor = earlier.actor
            if node.call.is_stateful:
                self._stateful[node] = None
        return topology

    def reopen(self) -> Generator[Any, Any, Sequence[Done]]:
        """What gives a finished thread one more barrier, if tasks wait for it."""
        has_tasks = self._run.request.planner and (yield from self._take())
        return (Done(START, Result(follow_edges=False)),) if has_tasks else ()

    def _take(self) -> Generator[Any, Any, list[Any]]:
        run = self._run
        if journal := run.journal:
            read = partial(journal.store.reader.submitted, journal.address)
            stored = read() if journal.store.is_local else (yield from run.blocking(read))
            self._consumed &= stored.keys()
            self._stored = {key: task for key, task in stored.items() if key not in self._consumed}
        for inbox in (self.inbox, run.guardian.inbox):
            with suppress(IndexError):  # Another run may take the last one first.
                while inbox:
                    self._unstored.append(inbox.popleft())
        return [*self._stored.values(), *self._unstored]

    def plan(self, values: Values) -> Generator[Any, Any, None]:
        """Give the waiting tasks to the planner. They stay taken only once `commit` is called."""
        run, self.starts = self._run, ()
        if not (tasks := (yield from self._take())):
            return
        schema, planner = self.topology().schema, run.request.planner
        state = [schema.readers[None](schema.view(values), None)] if _takes_state(planner) else []

        def call() -> Any:
            return run.context.copy().run(planner, copy(tasks), *state)

        answer = call() if inspect.iscoroutinefunction(planner) else (yield from run.blocking(call))
        if inspect.isawaitable(answer):
            answer = yield awaited_in(run.context.copy(), answer)
        if answer is not None:
            is_built = isinstance(answer, Blueprint)
            self._add(answer if is_built else definitions.read_fragment(answer, run.options.registry))

    def _add(self, given: Blueprint) -> None:
        options, shared = self._run.options, self._run.guardian.topology
        plan, starts = plans.extended(shared, self.kept.blueprint, given)
        whole = Topology(shared.blueprint().include(plan), shared.schema, shared, "planned")
        unknown = [f"the plan starts {name!r}, which is no node." for name in starts if name not in whole.nodes]
        validate(whole, allow_cycles=options.allow_cycles, allow_unreachable=True, also=unknown)
        self.kept = Plans(definitions.write_fragment(plan, _code_names(shared, options)), plan)
        self._shared, self.starts = None, starts or plans.heads(whole, given)

    def commit(self) -> None:
        """The barrier has passed: take the tasks off the store in the same commit as the plan."""
        if journal := self._run.journal:
            journal.note(plan=self.kept.fragment)
            for key in self._stored:
                journal.line.delete(key)
            self._consumed.update(self._stored)
            self._keep()
        self._stored = {}

    def done(self) -> None:
        self._unstored = []

    def give_back(self) -> None:
        """The run has ended: return the tasks that it did not plan, and stop its planned instances."""
        guardian = self._run.guardian
        guardian.inbox.extendleft(reversed([*self._unstored, *self.inbox]))
        self._unstored = []
        for node in {node.actor: node for node in self._stateful if node.actor}.values():
            guardian.dismiss(node)

    def _keep(self) -> None:
        """Hold the plans of recent threads in memory, since code that has no name cannot be read back."""
        request, recent = self._run.request, self._run.guardian.plans
        if self.kept.fragment:
            key = f"{request.thread_id}|{request.ns}"
            recent[key] = self.kept
            with suppress(KeyError):  # Another run may evict it first.
                recent.move_to_end(key)
            if len(recent) > _KEPT_THREADS:
                recent.popitem(last=False)


def stored_plan(guardian: Guardian, options: Options, address: Address, fragment: Any) -> Blueprint:
    """A thread's plans: as they still are in memory, or else by the names of their code."""
    kept: Plans | None = guardian.plans.get(f"{address.thread_id}|{address.ns}")
    if kept and kept.fragment == fragment:
        return kept.blueprint
    try:
        return definitions.read_fragment(fragment, _code_names(guardian.topology, options))
    except GraphConfigError as error:
        raise IncompatibleThreadError(
            f"thread {address.thread_id!r} has planned nodes whose code is not here: {error}\n"
            "Name it in compile(registry=...), or inject it as a node of that name."
        ) from error


def _code_names(shared: Topology, options: Options) -> dict[str, Any]:
    """The registry, then the graph's own code: by its own name where nothing else can have it, and by its node's."""
    names = dict(options.registry)
    for node in shared.nodes.values():
        if "<" not in getattr(node.call.fn, "__qualname__", "<") and not inspect.ismethod(node.call.fn):
            names.setdefault(name_of(node.call.fn), node.call.fn)
    for name, node in shared.nodes.items():
        names.setdefault(name, node.call.fn)
    return names


def _takes_state(planner: Any) -> bool:
    try:
        inspect.signature(planner).bind(None, None)
    except TypeError:
        return False
    return True

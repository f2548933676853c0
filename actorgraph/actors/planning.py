"""Submitted tasks, and the nodes that a planner makes of them for one thread alone."""

import inspect
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actorgraph.actors.guardian import Guardian
from actorgraph.actors.lanes import awaited_in
from actorgraph.actors.request import Options
from actorgraph.commands import END, START
from actorgraph.errors import GraphConfigError, IncompatibleThreadError
from actorgraph.graph import definitions
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.topology import Topology
from actorgraph.graph.validation import validate
from actorgraph.state.channels import Values
from actorgraph.state.copies import copy
from actorgraph.store.records import Address

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

MAX_WAITING = 10_000
_KEPT_THREADS = 1024


class Planning:
    """Lays a run's plans over the shared graph, whichever version that is."""

    def __init__(self, run: "Supervisor") -> None:
        self._run = run
        self._plan = Blueprint()
        self._fragments: list[dict[str, Any]] = []
        self._shared: Topology | None = None
        self._topology: Topology = run.topology
        self._unshared: list[Any] = []
        self._stored: dict[bytes, Any] = {}
        self._consumed: set[bytes] = set()
        """Keys of tasks that are planned, and whose deletion may not be committed yet."""
        self.inbox: deque[Any] = deque()
        """Tasks that the run's own nodes submitted, where it has no thread to store them on."""
        self.starts: tuple[str, ...] = ()
        """The nodes that the last plan starts at once."""

    def restore(self, fragments: list[dict[str, Any]]) -> None:
        run = self._run
        address = Address(run.request.thread_id or "", run.request.ns)
        self._fragments, self._plan = fragments, stored_plan(run.guardian, run.options, address, fragments)
        run.topology = self.topology()
        self._keep()

    def _key(self) -> str:
        return f"{self._run.request.thread_id}|{self._run.request.ns}"

    def topology(self) -> Topology:
        shared = self._run.guardian.topology
        if shared is not self._shared:
            self._shared, self._topology = shared, self._laid_over(shared, self._plan)
        return self._topology

    def _laid_over(self, shared: Topology, plan: Blueprint) -> Topology:
        if not (plan.nodes or plan.targets or plan.branches or plan.joins):
            return shared
        whole = shared.blueprint().include(plan)
        # An edit may have removed a node that a plan's edge touches.
        known = {START, END, *whole.nodes}
        whole.targets = {s: tuple(t for t in ts if t in known) for s, ts in whole.targets.items() if s in known}
        topology = Topology(whole, shared.schema, shared, "planned")
        for name, node in plan.nodes.items():
            topology.nodes[name].actor = node.actor
            plan.nodes[name] = topology.nodes[name]
        return topology

    def plan(self, values: Values) -> Generator[Any, Any, None]:
        """Give the waiting tasks to the planner. They stay taken only once `commit` is called."""
        run, self.starts = self._run, ()
        if journal := run.journal:
            read = partial(journal.store.reader.submitted, journal.address)
            stored = read() if journal.store.is_local else (yield from run.blocking(read))
            self._consumed &= stored.keys()
            self._stored = {key: task for key, task in stored.items() if key not in self._consumed}
        for inbox in (self.inbox, run.guardian.inbox):
            with suppress(IndexError):
                while True:
                    self._unshared.append(inbox.popleft())
        if not (tasks := [*self._stored.values(), *self._unshared]):
            return
        schema, planner = self.topology().schema, run.request.planner
        arguments = (copy(tasks), schema.reader()(schema.view(values)))
        call = partial(run.context.run, planner, *arguments[: 1 if _takes_one(planner) else 2])
        answer = call() if inspect.iscoroutinefunction(planner) else (yield from run.blocking(call))
        if inspect.isawaitable(answer):
            answer = yield awaited_in(run.context.copy(), answer)
        if answer is not None:
            is_built = isinstance(answer, Blueprint)
            self._add(answer if is_built else definitions.read_fragment(answer, run.options.registry))

    def _add(self, given: Blueprint) -> None:
        run, fragment = self._run, Blueprint().include(given)
        shared = run.guardian.topology
        if taken := fragment.nodes.keys() & shared.nodes.keys():
            raise GraphConfigError(f"the plan adds {min(taken)!r}, which the graph has. Give it another name.")
        starts = fragment.targets.pop(START, ())
        fragment.nodes = {name: replace(node, actor=None) for name, node in fragment.nodes.items()}
        plan = Blueprint().include(self._plan).include(fragment)
        whole = Topology(shared.blueprint().include(plan), shared.schema, shared, "planned")
        unknown = [f"the plan starts {name!r}, which is no node." for name in starts if name not in whole.nodes]
        validate(whole, allow_cycles=run.options.allow_cycles, allow_unreachable=True, also=unknown)
        led_to = {target for targets in whole.successors.values() for target in targets}
        self.starts = (*starts, *(name for name in fragment.nodes if name not in led_to and not starts))
        self._fragments = [*self._fragments, definitions.write_fragment(fragment, run.options.registry)]
        self._plan, self._shared = plan, None

    def commit(self) -> None:
        """The barrier has passed: take the tasks off the store in the same commit as the plan."""
        run = self._run
        if journal := run.journal:
            journal.note(plan=self._fragments or None)
            for key in self._stored:
                journal.line.delete(key)
            self._consumed.update(self._stored)
            self._keep()
        self._stored = {}

    def done(self) -> None:
        self._unshared = []

    def give_back(self) -> None:
        self._run.guardian.inbox.extendleft(reversed([*self._unshared, *self.inbox]))
        self._unshared = []

    def _keep(self) -> None:
        plans = self._run.guardian.plans
        if self._fragments:
            plans.pop(self._key(), None)
            plans[self._key()] = (self._fragments, self._plan)
            if len(plans) > _KEPT_THREADS:
                plans.popitem(last=False)


def stored_plan(guardian: Guardian, options: Options, address: Address, fragments: list[Any]) -> Blueprint:
    """A thread's plans: as they still are in memory, or else by the names of their code."""
    kept_fragments, plan = guardian.plans.get(f"{address.thread_id}|{address.ns}", (None, Blueprint()))
    if kept_fragments == fragments:
        return plan
    plan = Blueprint()
    registry = {node.name: node.call.fn for node in guardian.topology.nodes.values()} | {**options.registry}
    try:
        for fragment in fragments:
            plan.include(definitions.read_fragment(fragment, registry))
    except GraphConfigError as error:
        raise IncompatibleThreadError(
            f"thread {address.thread_id!r} has planned nodes whose code is not here: {error}\n"
            "Name it in compile(registry=...), or inject it as a node of that name."
        ) from error
    return plan


def _takes_one(planner: Any) -> bool:
    try:
        inspect.signature(planner).bind(None, None)
    except TypeError:
        return True
    return False

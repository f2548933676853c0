"""The guardian of one compiled graph: its current version, its node actors and its live runs."""

import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actorgraph.actors.clock import Clock, system_clock
from actorgraph.actors.metrics import PLANNED, MetricsActor
from actorgraph.actors.node import NodeActor
from actorgraph.actors.watchers import Watcher
from actorgraph.actors.workers import after_fork
from actorgraph.graph.parts import Node
from actorgraph.graph.topology import Topology
from actorgraph.logs import log

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor


class Setting:
    """What node actors share. They do not hold the guardian, so that a dropped graph goes at once."""

    __slots__ = ("clock", "name", "now")

    def __init__(self, name: str) -> None:
        self.name = name
        self.use(system_clock)

    def use(self, clock: Clock) -> None:
        self.clock, self.now = clock, clock.now


class Guardian:
    """Shared by a graph and its `with_config` copies. Runs no user code; every method is safe on any thread."""

    def __init__(self, name: str, topology: Topology) -> None:
        self.setting = Setting(name)
        self.topology = topology
        self.edits = 0
        self.watchers: tuple[Watcher, ...] = ()
        self.is_closed = False
        self.inbox: deque[Any] = deque()
        """Submitted tasks that name no thread."""
        self.plans: OrderedDict[str, Any] = OrderedDict()
        """By thread, its recent planned nodes, with their actors."""
        self._stateful: set[NodeActor] = set()
        self._reset()
        _guardians.add(self)
        weakref.finalize(self, _retire, self._stateful).atexit = False

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self.metrics = MetricsActor()
        self._paused: dict[str, list[Node]] = {}
        """By the name of each paused node, those that it has replaced, whose tasks wait too."""
        self.runs: dict[Supervisor, None] = {}
        self.idle = threading.Event()
        """Set when the last run of a closed graph ends."""

    def after_fork(self) -> None:
        """The child of a fork has none of the parent's runs, and must not share its instances."""
        self._reset()
        self._stateful.clear()
        self.plans.clear()
        for node in self.topology.nodes.values():
            node.actor = None

    def actor_of(self, node: Node) -> NodeActor:
        """A node's actor, started on first use."""
        actor: NodeActor | None = node.actor
        return actor or self._start_actor(node)

    def _start_actor(self, node: Node) -> NodeActor:
        label = PLANNED if node.origin == "planned" else node.name
        actor = NodeActor(node, self.setting, self.metrics.tally(label))
        with self._lock:
            if node.actor is not None:  # Another thread was first.
                return self.actor_of(node)
            actor.admission.paused = node.name in self._paused and node.origin != "planned"
            node.actor = actor
            if node.call.is_stateful:
                self._stateful.add(actor)
            if node.origin != "planned" and not self._is_current(node):
                self._supersede(node)  # A run was already on its way to it when it was removed.
        return actor

    def _is_current(self, node: Node) -> bool:
        current = self.topology.nodes.get(node.name)
        return current is not None and (current is node or current.actor is node.actor)

    def edit(self, revise: Callable[[Topology], Topology]) -> Topology:
        """Replace the graph with what `revise` makes of it. If that raises, nothing changes."""
        with self._lock:
            old = self.topology
            new = self.topology = revise(old)
            self.edits += 1
            for name, node in old.nodes.items():
                if node.actor and new.nodes.get(name) is not node and not self._is_current(node):
                    self._supersede(node)
            for name in old.nodes.keys() - new.nodes.keys():
                self._lift_pause(name)
                self.metrics.nodes.pop(name, None)
        log("info", "graph edited", graph=self.setting.name, version=new.version)
        return new

    def set_paused(self, name: str, is_paused: bool) -> NodeActor:
        """Note a pause, which outlasts a replacement of the node. Returns the actor that must be told."""
        with self._lock:
            if is_paused:
                self._paused.setdefault(name, [])
            else:
                self._lift_pause(name)
            return self.actor_of(self.topology.nodes[name])

    def _lift_pause(self, name: str) -> None:
        for node in self._paused.pop(name, ()):
            self.dismiss(node)

    def _supersede(self, node: Node) -> None:
        if node.name in self._paused:
            self._paused[node.name].append(node)
        else:
            self.dismiss(node)

    def dismiss(self, node: Node) -> None:
        """Let the actor of a node that is gone finish its tasks, and stop."""
        self._stateful.discard(node.actor)
        node.actor.tell(node.actor.retire, None)
        if node.name not in self.topology.nodes:
            self.metrics.nodes.pop(node.name, None)

    def close(self, timeout: float) -> list["Supervisor"]:
        """Stop runs at their next barrier, and cancel those that do not reach it in time. Blocks."""
        deadline = time.monotonic() + timeout
        self.is_closed = True
        runs = [run for run in list(self.runs) if not run.parent_task]
        for run in runs:
            run.drain()
        # A little of the time is kept for what is cancelled to let go of its thread.
        if self.runs and not self.idle.wait(timeout - min(timeout / 10, 0.1)):
            for run in runs:
                run.cancel(run.closed_error())
            self.idle.wait(max(deadline - time.monotonic(), 0))
        instances = [actor.instance for actor in list(self._stateful)]
        _retire(self._stateful)
        for instance in filter(None, instances):
            instance.stopped.wait(max(deadline - time.monotonic(), 0))
        return [run for run in runs if run.status not in ("done", "paused")]


def _retire(actors: set[NodeActor]) -> None:
    for actor in list(actors):
        actor.tell(actor.retire, None)


_guardians: weakref.WeakSet[Guardian] = weakref.WeakSet()


def _start_afresh() -> None:
    for guardian in list(_guardians):
        guardian.after_fork()


after_fork.append(_start_afresh)

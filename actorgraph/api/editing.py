"""The calls that change a graph while it runs. Each is safe on any thread, in a coroutine and in a node."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from actorgraph.actors.attempt import CURRENT
from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.planning import MAX_WAITING
from actorgraph.actors.run import RunActor
from actorgraph.api import configs
from actorgraph.api.base import GraphBase, State
from actorgraph.api.options import unknown_gates
from actorgraph.errors import GraphConfigError, MailboxFullError, nearest
from actorgraph.graph.blueprint import Edit
from actorgraph.graph.topology import Topology
from actorgraph.graph.validation import validate
from actorgraph.state.copies import copy
from actorgraph.store.checkpointer import Batch
from actorgraph.store.codec import encode
from actorgraph.store.records import Address, seal

_ordering = threading.Lock()
_last_order = 0


class _Script:
    """Records calls, to be made on whichever version is current when they are applied."""

    def __init__(self) -> None:
        self.calls: list[tuple[Callable[..., Any], list[Any], dict[str, Any]]] = []
        self.is_open = True

    def __getattr__(self, name: str) -> Callable[..., "_Script"]:
        if (method := getattr(Edit, name, None)) is None:
            known = [each for each in dir(Edit) if not each.startswith("_")]
            raise AttributeError(f"an edit has no method {name!r}. {nearest(name.replace('inject', 'add'), known)}")

        def record(*arguments: Any, **keywords: Any) -> "_Script":
            if not self.is_open:
                raise GraphConfigError(f"{name} was called after its edit ended.\nCall it inside the `with` block.")
            self.calls.append((method, [*map(_as_now, arguments)], {k: _as_now(v) for k, v in keywords.items()}))
            return self

        return record


def _as_now(argument: Any) -> Any:
    """The caller may reuse a list or a map before the block ends."""
    return argument.copy() if type(argument) in (list, dict, set) else argument


class Editing(GraphBase[State]):
    @property
    def version(self) -> int:
        """1 as compiled, and one more for each edit."""
        return self.topology.version

    @contextmanager
    def edit(self) -> Iterator[Edit]:
        """Make several changes as one. They are checked, and take effect, when the block ends."""
        script = _Script()
        try:
            yield cast(Edit, script)
        finally:
            script.is_open = False
        if script.calls:
            self.guardian.edit(lambda topology: self._revised(topology, script))
            if self.checkpoints:
                self._allow_state_types()

    def _revised(self, topology: Topology, script: _Script) -> Topology:
        edit = topology.blueprint()
        for method, arguments, keywords in script.calls:
            method(edit, *arguments, **keywords)
        revised, options = Topology(edit, topology.schema, topology, "injected"), self.options
        gates = unknown_gates(revised, options.interrupt_before, options.interrupt_after)
        validate(revised, allow_cycles=options.allow_cycles, allow_unreachable=True, also=gates)
        return revised

    def inject_node(self, name: str, action: Any, **options: Any) -> None:
        """Add a node, with the keywords of `add_node`. The edge that reaches it may come later."""
        with self.edit() as edit:
            edit.add_node(name, action, **options)

    def inject_edge(self, source: str | Sequence[str], target: str) -> None:
        """Add an edge beside those that are there."""
        with self.edit() as edit:
            edit.add_edge(source, target)

    def inject_subgraph(
        self,
        name: str,
        graph: Any,
        input_mapper: Callable[[Any], Any] | None = None,
        output_mapper: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        """Add a compiled graph. The mappers make its input of the state, and an update of its output."""
        with self.edit() as edit:
            edit.add_subgraph(name, graph, input_mapper, output_mapper, **options)

    def replace_node(self, name: str, action: Any, **options: Any) -> None:
        """Swap a node's code. Calls in flight finish on the old code; the new starts with a closed circuit."""
        with self.edit() as edit:
            edit.replace_node(name, action, **options)

    def remove_node(self, name: str) -> None:
        """Remove a node with its plain edges. Calls in flight finish, and follow the edges that it had."""
        with self.edit() as edit:
            edit.remove_node(name)

    def remove_edge(self, source: str | Sequence[str], target: str) -> None:
        with self.edit() as edit:
            edit.remove_edge(source, target)

    def submit_task(self, description: Any, thread_id: Any = None) -> None:
        """Queue a task for a planner. One for a thread is on disk when this returns.

        With no thread id it goes to the calling node's run, if that has a planner, else to the first that has.
        """
        run = self._planning_caller() if thread_id is None else None
        inbox = run.planning().inbox if run else self.guardian.inbox
        if thread_id is not None:
            store = self._checkpoints("a task for a thread")
            _store_task(description, store, Address(configs.thread_name(thread_id)))
        elif run and run.journal:
            _store_task(description, run.journal.store, run.journal.address)
        elif len(inbox) >= MAX_WAITING:
            raise MailboxFullError(f"{MAX_WAITING:,} tasks already wait.\nRun the graph with planner= to take them.")
        else:
            inbox.append(copy(description))

    def _planning_caller(self) -> RunActor | None:
        """This graph's run with a planner that the calling node is in, however deep in its subgraphs."""
        attempt = CURRENT.get()
        if not (attempt and (task := attempt.task)):
            return None
        runs = (each.run for each in (task, *task.run.callers()))
        return next((run for run in runs if run.guardian is self.guardian and run.request.planner), None)


def _store_task(description: Any, store: CheckpointActor, address: Address) -> None:
    global _last_order
    with _ordering:  # By the clock across processes, but never backwards within one.
        order = _last_order = max(time.time_ns(), _last_order + 1)
    store.commit_now(Batch([seal(address.inbox + order.to_bytes(8) + os.urandom(8), [encode(description)])]))

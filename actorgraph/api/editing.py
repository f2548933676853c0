"""The calls that change a graph while it runs. Each is safe on any thread, in a coroutine and in a node."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, cast

from actorgraph.actors.attempt import CURRENT
from actorgraph.actors.planning import MAX_WAITING
from actorgraph.api import configs
from actorgraph.api.base import GraphBase, State
from actorgraph.api.options import unknown_gates
from actorgraph.errors import GraphConfigError, MailboxFullError
from actorgraph.graph.blueprint import Edit
from actorgraph.graph.topology import Topology
from actorgraph.graph.validation import validate
from actorgraph.state.copies import copy
from actorgraph.store.checkpointer import Batch
from actorgraph.store.codec import encode
from actorgraph.store.records import Address, seal

_submissions = count()


class _Script:
    """Records calls, to be made on whichever version is current when they are applied."""

    def __init__(self) -> None:
        self.calls: list[tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]] = []

    def __getattr__(self, name: str) -> Callable[..., "_Script"]:
        method = getattr(Edit, name)

        def record(*arguments: Any, **keywords: Any) -> "_Script":
            self.calls.append((method, arguments, keywords))
            return self

        return record


class Editing(GraphBase[State]):
    @property
    def version(self) -> int:
        """1 as compiled, and one more for each edit."""
        return self.topology.version

    @contextmanager
    def edit(self) -> Iterator[Edit]:
        """Make several changes as one. They are checked, and take effect, when the block ends."""
        script = _Script()
        yield cast(Edit, script)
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
        attempt = CURRENT.get()
        run = attempt.task.run if attempt and attempt.task else None
        if thread_id is None and run and run.guardian is self.guardian and run.request.planner:
            thread_id, inbox = (run.request.thread_id if run.journal else None), run.planning().inbox
        else:
            inbox = self.guardian.inbox
        if thread_id is not None:
            self._store_task(description, Address(configs.thread_name(thread_id)))
        elif len(inbox) >= MAX_WAITING:
            raise MailboxFullError(f"{MAX_WAITING:,} tasks already wait.\nRun the graph with planner= to take them.")
        else:
            inbox.append(copy(description))

    def _store_task(self, description: Any, address: Address) -> None:
        if self.checkpoints is None:
            raise GraphConfigError("a task for a thread needs a checkpointer.\nCompile with one, or name no thread.")
        order = time.time_ns().to_bytes(8) + (next(_submissions) % 2**32).to_bytes(4) + os.urandom(4)
        self.checkpoints.commit_now(Batch([seal(address.inbox + order, [encode(description)])]))

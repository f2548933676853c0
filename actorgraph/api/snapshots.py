"""Checkpoints as callers see them."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.request import Options
from actorgraph.actors.restoring import Restored, renames_only, restore
from actorgraph.api.base import GraphBase
from actorgraph.commands import START, Interrupt, Send
from actorgraph.engine.barrier import Done, name_of_target
from actorgraph.errors import IncompatibleThreadError
from actorgraph.state.copies import copy
from actorgraph.state.results import Result
from actorgraph.state.schema import Schema
from actorgraph.store.reading import Position
from actorgraph.store.records import Address, Head, checkpoint_config, checkpoint_id, namespace_part, task_id
from actorgraph.store.tasks import Memory


class PregelTask(NamedTuple):
    """A task that follows a checkpoint. `state` is a subgraph's config or, on request, its snapshot."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: str | None = None
    interrupts: tuple[Interrupt, ...] = ()
    state: Any = None
    result: Any = None


class StateSnapshot(NamedTuple):
    values: Any
    next: tuple[str, ...]
    config: dict[str, Any]
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: dict[str, Any] | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]


def empty_snapshot(config: Any) -> StateSnapshot:
    return StateSnapshot({}, (), dict(config), None, None, None, (), ())


def metadata_of(position: Position) -> dict[str, Any]:
    record = position.record
    parents = {ns: checkpoint_id(seq) for ns, seq in record.parents.items()} if record.parents else {}
    return {**position.notes.get("metadata", {}), "source": record.source, "step": record.step, "parents": parents}


def graph_at(graph: GraphBase[Any], ns: str) -> GraphBase[Any] | None:
    """The graph whose line has this namespace; None if no node shows which that is."""
    for part in ns.split("|") if ns else ():
        name = part.partition(":")[0]
        node = next((each for each in graph.topology.nodes.values() if namespace_part(each.name) == name), None)
        if node is None or not (graph := node.subgraph or node.called):
            return None
    return graph


class Viewer:
    """Reads one line's snapshots. Blocks."""

    def __init__(self, store: CheckpointActor, address: Address, root: GraphBase[Any]) -> None:
        self._store, self.reader, self.address, self._root = store, store.reader, address, root
        self._graph = graph_at(root, address.ns) if address.ns else root
        self._schema = self._graph.topology.schema if self._graph else Schema()
        self._subgraphs: dict[str, Any] = {}
        self._may_have_calls: bool | None = None

    def at(self, seq: int | None, *, subgraphs: bool = False) -> StateSnapshot | None:
        """A checkpoint as it was stored or, with no `seq`, the newest with what its open step has done."""
        if seq is not None:
            return self.snapshot(self.reader.named(self.address, seq), subgraphs)
        found = self._store.tips.newest(self.address)
        return found and self._live_snapshot(*found, subgraphs)

    def snapshot(self, position: Position, subgraphs: bool = False) -> StateSnapshot:
        restored, remarks = self._restore_past(position)
        tasks = [self._task(restored, index, subgraphs) for index in self._graph_order(restored)]
        values = self._schema.export(restored.values, everything=True, lazily=True)
        interrupts = [each for task in tasks for each in task.interrupts]
        return self._assemble(position, values, tasks, tasks, interrupts, remarks)

    def _live_snapshot(self, head: Head, position: Position, subgraphs: bool) -> StateSnapshot:
        restored = restore(self.reader, self.address, position, self._schema, self._options(position))
        if restored.memories:
            restored.amend(self._schema)
        tasks, unfinished, values = [], [], restored.values
        for index in self._graph_order(restored):
            task, memory = self._task(restored, index, subgraphs), restored.memories.get(index)
            if memory and memory.result:
                task = task._replace(interrupts=())
            else:
                unfinished.append(task)
            tasks.append(task)
        if 0 < len(unfinished) < len(tasks):
            values = self._with_writes(values, restored.finished())
        asked = [
            each for task in unfinished for each in task.interrupts if self.address.ns or each.id in head.questions
        ]
        layouts = position.layouts if values is position.values else None
        return self._assemble(
            position, self._schema.export(values, layouts, everything=True), unfinished or tasks, tasks, asked
        )

    def _assemble(
        self,
        position: Position,
        values: Any,
        next: list[PregelTask],
        tasks: list[PregelTask],
        interrupts: list[Interrupt],
        remarks: dict[str, str] | None = None,
    ) -> StateSnapshot:
        record = position.record
        return StateSnapshot(
            values,
            tuple([task.name for task in next]),
            checkpoint_config(self.address, record.seq, record.parents),
            metadata_of(position) | remarks if remarks else metadata_of(position),
            datetime.fromtimestamp(record.created, UTC).isoformat(),
            checkpoint_config(self.address, record.parent, record.parents) if record.parent else None,
            tuple(tasks),
            tuple(interrupts),
        )

    def _options(self, position: Position) -> Options:
        return self._graph.options if self._graph else Options(version=position.notes.get("version", 1))

    def _restore_past(self, position: Position) -> tuple[Restored, dict[str, str] | None]:
        """The past stays readable: where a migration's function fails on it, it is shown unconverted, and says so."""
        options = self._options(position)
        try:
            return restore(self.reader, self.address, position, self._schema, options, is_open=False), None
        except IncompatibleThreadError as error:
            options = replace(options, migrations=renames_only(options.migrations))
            return restore(self.reader, self.address, position, self._schema, options), {"migration_error": str(error)}

    def _graph_order(self, restored: Restored) -> Iterable[int]:
        """The indexes of the next tasks: `Send`s as they were made, then nodes as they were added."""
        if len(restored.next) < 2:
            return range(len(restored.next))
        places = {name: at for at, name in enumerate(self._graph.topology.nodes if self._graph else ())}
        ranks = [-1 if isinstance(each, Send) else places.get(each, len(places)) for each in restored.next]
        return sorted(range(len(ranks)), key=ranks.__getitem__)

    def _with_writes(self, values: dict[str, Any], finished: list[Done]) -> dict[str, Any]:
        updates = [(task.name, update) for task in finished for update in task.result.writes]
        try:
            return self._schema.reduce(values, updates, 0) if self._graph else values
        except Exception:
            return values  # The barrier will report it. The checkpoint itself must stay readable.

    def _task(self, restored: Restored, index: int, subgraphs: bool) -> PregelTask:
        record, target = restored.position.record, restored.next[index]
        name, memory = name_of_target(target), restored.memories.get(index) or Memory()
        identity = task_id(self.address.line, record.seq, record.step, index)
        result = Result((target.arg,)) if isinstance(target, Send) and name == START else memory.result
        is_send = isinstance(target, Send) and name != START
        return PregelTask(
            identity,
            name,
            ("__pregel_push", index - self._first_send_index(restored), False) if is_send else ("__pregel_pull", name),
            memory.error or None,
            memory.interrupts and copy(memory.interrupts),
            self._subgraph_state(name, identity, subgraphs),
            result and (result.shown(self._schema) or {}),
        )

    def _first_send_index(self, restored: Restored) -> int:
        return next(at for at, each in enumerate(restored.next) if isinstance(each, Send))

    def _subgraph_state(self, name: str, identity: str, as_snapshot: bool) -> Any:
        if name not in self._subgraphs:
            node = self._graph.topology.nodes.get(name) if self._graph else None
            self._subgraphs[name] = node and (node.subgraph or node.called)
        graph = self._subgraphs[name]
        if self._may_have_calls is None:
            self._may_have_calls = bool(self.address.ns) or self.reader.has_subgraphs(self.address)
        if name == START or not (graph or self._may_have_calls):
            return None
        address = self.address.of_call(name, None if graph and graph.checkpointer is True else identity)
        if not (graph or self.reader.head(address)[0]):
            return None
        config = {"configurable": {"thread_id": address.thread_id, "checkpoint_ns": address.ns}}
        if not as_snapshot:
            return config
        return Viewer(self._store, address, self._root).at(None, subgraphs=True) or empty_snapshot(config)

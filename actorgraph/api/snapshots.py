"""Checkpoints as callers see them."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from actorgraph.actors.request import Options
from actorgraph.actors.restoring import Restored, renames_only, restore
from actorgraph.api.base import GraphBase
from actorgraph.commands import START, Interrupt, Send
from actorgraph.engine.barrier import name_of_target
from actorgraph.errors import IncompatibleThreadError
from actorgraph.state.copies import copy
from actorgraph.state.results import Result
from actorgraph.state.schema import Schema
from actorgraph.store.reading import Position, StoreReader
from actorgraph.store.records import Address, checkpoint_config, checkpoint_id, namespace_part, task_id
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
    parents = {ns: checkpoint_id(seq) for ns, seq in record.parents.items()}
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

    def __init__(self, reader: StoreReader, address: Address, root: GraphBase[Any]) -> None:
        self.reader, self._address, self._root = reader, address, root
        self._graph = graph_at(root, address.ns)
        self._schema = self._graph.topology.schema if self._graph else Schema()
        self._subgraphs: dict[str, Any] = {}

    def at(self, seq: int | None, *, subgraphs: bool = False) -> StateSnapshot | None:
        """A checkpoint as it was stored or, with no `seq`, the newest with what its open step has done."""
        found = self.reader.find(self._address, seq)
        if found is None:
            return None
        head, position = found
        open_ids = head.questions if seq is None and not self._address.ns else None
        return self.snapshot(position, is_live=seq is None, subgraphs=subgraphs, open_ids=open_ids)

    def snapshot(
        self, position: Position, *, is_live: bool = False, subgraphs: bool = False, open_ids: list[str] | None = None
    ) -> StateSnapshot:
        address, record = self._address, position.record
        restored, remarks = self._restore(position, is_live)
        if is_live:
            restored.keep(restored.memories.keys())
            restored.amend(self._schema)
        tasks = {index: self._task(restored, index, subgraphs) for index in self._graph_order(restored)}
        values, finished = restored.values, restored.finished() if is_live else []
        over = {index for index in tasks if is_live and _result_of(restored, index)}
        unfinished = [task for index, task in tasks.items() if index not in over]
        tasks |= {index: tasks[index]._replace(interrupts=()) for index in over}
        if finished and unfinished:
            updates = [(each.name, update) for each in finished for update in each.result.writes]
            values = self._with_writes(values, updates)
        interrupts = (each for task in unfinished for each in task.interrupts)
        return StateSnapshot(
            self._schema.export(values, everything=True, lazily=not is_live),
            tuple(task.name for task in unfinished or tasks.values()),
            checkpoint_config(address, record.seq, record.parents),
            metadata_of(position) | remarks,
            datetime.fromtimestamp(record.created, UTC).isoformat(),
            checkpoint_config(address, record.parent, record.parents) if record.parent else None,
            tuple(tasks.values()),
            tuple(each for each in interrupts if open_ids is None or each.id in open_ids),
        )

    def _restore(self, position: Position, is_live: bool) -> tuple[Restored, dict[str, str]]:
        """The past stays readable: where a migration's function fails on it, it is shown unconverted, and says so."""
        options = self._graph.options if self._graph else Options(version=position.notes.get("version", 1))
        try:
            return restore(self.reader, self._address, position, self._schema, options), {}
        except IncompatibleThreadError as error:
            if is_live:
                raise
            options = replace(options, migrations=renames_only(options.migrations))
            return restore(self.reader, self._address, position, self._schema, options), {"migration_error": str(error)}

    def _graph_order(self, restored: Restored) -> list[int]:
        """The indexes of the next tasks: `Send`s as they were made, then nodes as they were added."""
        indexes, targets = list(range(len(restored.next))), restored.next
        if len(targets) > 1:
            places: dict[Any, int] = {
                name: at for at, name in enumerate(self._graph.topology.nodes if self._graph else ())
            }
            indexes.sort(key=lambda at: -1 if isinstance(targets[at], Send) else places.get(targets[at], len(places)))
        return indexes

    def _with_writes(self, values: dict[str, Any], updates: list[Any]) -> dict[str, Any]:
        try:
            return self._schema.reduce(values, updates, 0) if self._graph else values
        except Exception:
            return values  # The barrier will report it. The checkpoint itself must stay readable.

    def _task(self, restored: Restored, index: int, subgraphs: bool) -> PregelTask:
        record, target = restored.position.record, restored.next[index]
        name, memory = name_of_target(target), restored.memories.get(index) or Memory()
        identity = task_id(self._address.line, record.seq, record.step, index)
        result = Result((target.arg,)) if isinstance(target, Send) and name == START else memory.result
        is_send = isinstance(target, Send) and name != START
        return PregelTask(
            identity,
            name,
            ("__pregel_push", index - self._names_in(restored), False) if is_send else ("__pregel_pull", name),
            memory.error or None,
            copy(memory.interrupts),
            self._subgraph_state(name, identity, subgraphs),
            result and (result.shown(self._schema) or {}),
        )

    def _names_in(self, restored: Restored) -> int:
        return next(at for at, each in enumerate(restored.next) if isinstance(each, Send))

    def _subgraph_state(self, name: str, identity: str, as_snapshot: bool) -> Any:
        if name not in self._subgraphs:
            node = self._graph.topology.nodes.get(name) if self._graph else None
            self._subgraphs[name] = node and (node.subgraph or node.called)
        graph = self._subgraphs[name]
        own = namespace_part(name) + ("" if graph and graph.checkpointer is True else f":{identity}")
        above = self._address.ns.split("|") if self._address.ns else []
        above = above if ":" in own else [part.partition(":")[0] for part in above]
        address = Address(self._address.thread_id, "|".join((*above, own)))
        if name == START or not (graph or self.reader.head(address)[0]):
            return None
        config = {"configurable": {"thread_id": address.thread_id, "checkpoint_ns": address.ns}}
        if not as_snapshot:
            return config
        return Viewer(self.reader, address, self._root).at(None, subgraphs=True) or empty_snapshot(config)


def _result_of(restored: Restored, index: int) -> Result | None:
    memory = restored.memories.get(index)
    return memory.result if memory else None

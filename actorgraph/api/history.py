"""The calls that read and revise threads."""

from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import islice
from typing import Any, Unpack

from actorgraph.actors import shells
from actorgraph.actors.request import Request, Revision
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.workers import off_loop
from actorgraph.api import configs
from actorgraph.api.base import GraphBase, State
from actorgraph.api.configs import Config
from actorgraph.api.options import RunOptions
from actorgraph.api.running import Running
from actorgraph.api.snapshots import StateSnapshot, Viewer, empty_snapshot, graph_at, metadata_of
from actorgraph.commands import END
from actorgraph.errors import CheckpointNotFoundError, GraphConfigError
from actorgraph.store.reading import Position
from actorgraph.store.records import Address, checkpoint_config
from actorgraph.store.timeline import Timeline


class History(Running[State]):
    def _viewer(self, config: Config, call: str) -> Viewer:
        return Viewer(self._checkpoints(call), configs.address_of(configs.merged(self.config, config)), self)

    def get_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread as it stands, or the checkpoint that `config` names."""
        viewer = self._viewer(config, "get_state")
        return viewer.at(configs.seq_of(config), subgraphs=subgraphs) or empty_snapshot(config)

    async def aget_state(self, config: Config, *, subgraphs: bool = False) -> StateSnapshot:
        return await off_loop(lambda: self.get_state(config, subgraphs=subgraphs))

    def get_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints, newest first. `filter` matches their metadata."""
        viewer = self._viewer(config, "get_state_history")
        reader, address, only = viewer.reader, viewer.address, configs.seq_of(config)
        positions = reader.history(address, configs.seq_of(before)) if only is None else [reader.named(address, only)]
        wanted = (each for each in positions if not filter or filter.items() <= metadata_of(each).items())
        return map(viewer.snapshot, islice(wanted, limit))

    async def aget_state_history(
        self,
        config: Config,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        snapshots = await off_loop(lambda: self.get_state_history(config, filter=filter, before=before, limit=limit))
        while page := await off_loop(lambda: list(islice(snapshots, 64))):
            for snapshot in page:
                yield snapshot

    def update_state(self, config: Config, values: Any, as_node: str | None = None) -> dict[str, Any]:
        """Add a checkpoint with `values` written: as if `as_node` had returned them, or else as a correction.

        Returns its config. From an old checkpoint, that forks the thread.
        """
        return _config_of(shells.finish(self._revising(config, Revision(values, as_node))))

    async def aupdate_state(self, config: Config, values: Any, as_node: str | None = None) -> dict[str, Any]:
        return _config_of(await shells.afinish(self._revising(config, Revision(values, as_node))))

    def _revising(self, config: Config, revision: Revision) -> Supervisor:
        store, config = self._checkpoints("update_state"), configs.merged(self.config, config)
        address, seq = configs.address_of(config), configs.seq_of(config)
        graph = graph_at(self, address.ns)
        if graph is None:
            raise GraphConfigError(
                f"no subgraph can be found at {address.ns!r}, so its reducers and edges are not known.\n"
                "Add the subgraph as a node, or have the node's function refer to it by a plain name."
            )
        request = Request(None, config, graph.recursion_limit, store=store, revision=revision)
        request.thread_id, request.ns = address.thread_id, address.ns
        request.checkpoints = None if seq is None else [(address.ns, seq)]
        return Supervisor(graph.guardian, graph.options, request)

    def fork_from(
        self, config: Config, continue_at: str | None = None, state: Any = None, **keywords: Unpack[RunOptions]
    ) -> Any:
        """Run a new timeline from a checkpoint, with the values in `state` replaced. The old one stays whole."""
        fork = shells.finish(self._revising(config, Revision(state, is_fork=True, continue_at=continue_at)))
        return self.invoke(None, configs.merged(config, _config_of(fork)), **keywords)

    def time_travel(self, thread_id: Any) -> "TimeTravel":
        return TimeTravel(self, Address(configs.thread_name(thread_id)))


def _config_of(run: Supervisor) -> dict[str, Any]:
    journal: Any = run.journal
    return checkpoint_config(journal.address, journal.seq, journal.parents)


class TimeTravel:
    """A thread's current timeline, by step number: the newest checkpoint and its ancestors."""

    def __init__(self, graph: History[Any], address: Address) -> None:
        self._graph, self._address = graph, address
        self._store = graph._checkpoints("time_travel")
        self._reader = self._store.reader

    def _timeline(self) -> Iterator[Position]:
        wanted = None
        for position in self._reader.history(self._address):
            if wanted in (None, position.record.seq):
                yield position
                wanted = position.record.parent

    def _at(self, step: int) -> Position:
        for position in self._timeline():
            if position.record.step == step:
                return position
        raise CheckpointNotFoundError(f"thread {self._address.thread_id!r} has no step {step}. steps() lists them.")

    def steps(self) -> list[StateSnapshot]:
        """Oldest first. Each one's number is its `metadata["step"]`."""
        return list(map(Viewer(self._store, self._address, self._graph).snapshot, self._timeline()))[::-1]

    def state_at(self, step: int) -> Any:
        return Viewer(self._store, self._address, self._graph).snapshot(self._at(step)).values

    def graph_at(self, step: int) -> dict[str, Any]:
        """The graph as it was: by node, what it ran, where it came from, and its edges out."""
        return self._reader.outline(self._at(step))

    def resume_from(self, step: int, config: Config | None = None, **keywords: Unpack[RunOptions]) -> Any:
        """Run on from a step, as a new timeline of the same thread."""
        named = checkpoint_config(self._address, self._at(step).record.seq, {})
        return self._graph.invoke(None, configs.merged(config or {}, named), **keywords)

    def fork_at(self, step: int, new_thread_id: Any) -> dict[str, Any]:
        """Copy a step into a new thread, and return that thread's config. Nothing is run."""
        thread_id, seq = self._address.thread_id, self._at(step).record.seq
        lines, timeline = {"": seq}, Timeline(self._reader, self._address, seq, with_its_step=False)
        for address in _own_histories(self._graph, self._address, ()):
            if record := timeline.newest_of(address):
                lines[address.ns] = record.seq
        for ns, seq in lines.items():
            config = checkpoint_config(Address(configs.thread_name(new_thread_id), ns), seq, {})
            revision = Revision(is_fork=True, continue_at=END if ns else None, from_thread=thread_id)
            shells.finish(self._graph._revising(config, revision))
        return {"configurable": {"thread_id": new_thread_id}}


def _own_histories(graph: GraphBase[Any], address: Address, around: tuple[Any, ...]) -> Iterator[Address]:
    """The lines of the `checkpointer=True` subgraphs, at any depth."""
    for name, node in graph.topology.nodes.items():
        if (child := node.subgraph or node.called) and child not in around:  # A graph may call itself.
            if child.checkpointer is True:
                yield address.of_call(name, None)
            yield from _own_histories(child, address.of_call(name, None), (*around, child))

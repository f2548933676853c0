"""Fits a stored checkpoint to today's code: migrations, then the frame and what its tasks remember."""

from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace as changed
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from actorgraph.actors.request import Migration, Options
from actorgraph.commands import START, Send
from actorgraph.engine.barrier import Done, Frame, Target, name_of_target
from actorgraph.engine.joins import carried
from actorgraph.errors import IncompatibleThreadError, nearest
from actorgraph.graph.parts import Join
from actorgraph.graph.topology import Topology
from actorgraph.state.channels import Values
from actorgraph.state.copies import copy
from actorgraph.state.schema import Schema
from actorgraph.store.reading import Position, StoreReader
from actorgraph.store.records import AMENDMENT, Address, checkpoint_id
from actorgraph.store.tasks import Memory


class Restored(Struct):
    position: Position
    values: Values
    next: tuple[Target, ...]
    held: tuple[str, ...]
    ran: tuple[str, ...]
    arrivals: dict[Join, set[str]]
    memories: dict[int, Memory]
    waited: tuple[str, ...]
    orphans: Values = {}
    """Stored keys that the schema lacks. Nodes do not see them, and they are stored on."""
    refit: "Callable[[Container[int]], Restored] | None" = None
    """Set where a migration has converted the values."""

    def keep(self, indexes: Collection[int]) -> None:
        """Say which stored results will count. A migration takes whole states, so their writes go in before it."""
        if self.refit:
            again = self.refit(indexes)
            self.values = again.values
            for index in again.memories.keys() & self.memories.keys() & set(indexes):
                self.memories[index].result = again.memories[index].result

    @property
    def due(self) -> tuple[Target, ...]:
        """Before `amend`: `next`, then the tasks that `Command` inputs have added."""
        amendment = self.memories.get(AMENDMENT)
        return self.next + (amendment.result.goto if amendment and amendment.result else ())

    def settled(self) -> dict[int, Memory]:
        """The results that belong to the checkpoint itself, and so outlast a replay of its step."""
        kept = ((index, self.memories.get(index)) for index in self.position.record.settled)
        return {index: Memory(each.result, version=each.version) for index, each in kept if each and each.result}

    def begin_afresh(self) -> None:
        """For a fork: forget what the step has done, but not what callers have added to it."""
        self.memories = self.settled() | {index: each for index, each in self.memories.items() if index == AMENDMENT}

    def override(self, keys: Collection[str]) -> list[int]:
        """Drop what finished tasks wrote to these keys. Returns the indexes of the tasks that had."""
        changed = []
        for index, memory in self.memories.items():
            result = memory.result
            if result and index != AMENDMENT and any(key in update for update in result.writes for key in keys):
                writes = tuple({key: update[key] for key in update if key not in keys} for update in result.writes)
                memory.result = replace(result, writes=writes)
                changed.append(index)
        return changed

    def finished(self) -> list[Done]:
        """The tasks of the open step that have their results."""
        results = ((target, self.memories.get(index)) for index, target in enumerate(self.next))
        return [Done(name_of_target(target), kept.result) for target, kept in results if kept and kept.result]

    def amend(self, schema: Schema) -> None:
        """Apply what `Command` inputs have added to the open step."""
        if (amendment := self.memories.get(AMENDMENT)) and amendment.result:
            for update in amendment.result.writes:
                self.values = schema.reduce(self.values, [(START, update)], self.step, expire=False)
            self.next += amendment.result.goto

    @property
    def step(self) -> int:
        return self.position.record.step

    def frame(self, topology: Topology, thread_id: str, *, is_amended: bool = False) -> Frame:
        """Raises unless `topology` can go on from here. With `is_amended`, a misfit is the caller's update."""
        for name in (*map(name_of_target, self.next), *self.held):
            if name not in topology.nodes and name != START:
                raise IncompatibleThreadError(
                    f"thread {thread_id!r} is to run {name!r} next, and the graph has no such node. "
                    f"{nearest(name, topology.nodes)}\nInject it again, or compile with a higher version "
                    "and a Migration(rename_nodes=...)."
                )
        try:
            is_input = self.position.record.source == "input"
            view = self.values if is_input else topology.schema.view(self.values)
        except Exception as error:
            if is_amended:
                raise
            raise IncompatibleThreadError(
                f"the stored state of thread {thread_id!r} does not fit the schema: {error}\n"
                "Compile with a higher version, and a migration that mends it."
            ) from error
        met: list[str] = []  # The joins that waited only for nodes that have since been removed.
        arrivals = carried(self.arrivals, topology, met)
        return Frame(self.values, view, self.next, self.step, (*self.held, *met), arrivals, self.waited)


def restore(
    reader: StoreReader, address: Address, position: Position, schema: Schema, options: Options, *, is_open: bool = True
) -> Restored:
    """Reads the store. Raises if the checkpoint's version cannot be brought to this one.

    While its step `is_open`, the results of finished tasks count, until `keep` says otherwise.
    """
    record = position.record
    arrivals = {Join(tuple(sources), target): set(seen) for sources, target, seen in record.arrivals}
    memories, next = reader.memories(address, position), reader.next_of(position)
    held, ran, waited = (*record.held,), (*record.ran,), (*record.waited,)
    stored = Restored(position, position.values, next, held, ran, arrivals, memories, waited)
    if (version := position.notes.get("version", 1)) == options.version:
        return _set_orphans_aside(stored, schema)
    migrations = _migrations_from(version, options, address.thread_id)
    if record.source == "input" and record.step < 0:
        migrations = renames_only(migrations)  # Before its first input, a thread has no state to convert.
    restored = _fitted(address, stored, migrations, schema, memories if is_open else ())
    if any(each.state for each in migrations.values()):
        restored.refit = partial(_fitted, address, stored, migrations, schema)
    return restored


def renames_only(migrations: Mapping[int, Migration]) -> dict[int, Migration]:
    return {version: changed(each, state=None) for version, each in migrations.items()}


def _migrations_from(stored: int, options: Options, thread_id: str) -> dict[int, Migration]:
    if stored > options.version:
        raise IncompatibleThreadError(
            f"thread {thread_id!r} was stored by version {stored} of the graph, and this is version "
            f"{options.version}.\nRun the newer code."
        )
    for version in range(stored, options.version):
        if version not in options.migrations:
            raise IncompatibleThreadError(
                f"thread {thread_id!r} was stored by version {version} of the graph, and nothing takes it "
                f"to version {version + 1}.\nCompile with migrations={{{version}: Migration(...)}}."
            )
    return {version: options.migrations[version] for version in range(stored, options.version)}


def _fitted(
    address: Address, restored: Restored, migrations: dict[int, Migration], schema: Schema, kept: Container[int]
) -> Restored:
    restored = replace(restored, memories={index: replace(each) for index, each in restored.memories.items()})
    for version, migration in migrations.items():
        _migrate(restored, migration, version, schema, kept)
        if migration.state:
            where = f"checkpoint {checkpoint_id(restored.position.record.seq)} of thread {address.thread_id!r}"
            what = f"the migration from version {version}, on {where},"
            restored.values = _converted(migration.state, restored.values, what)
    return _set_orphans_aside(restored, schema)


def _set_orphans_aside(restored: Restored, schema: Schema) -> Restored:
    if schema.is_strict and not restored.values.keys() <= schema.channels.keys():
        restored.orphans = {key: value for key, value in restored.values.items() if not schema.knows(key)}
        restored.values = {key: value for key, value in restored.values.items() if schema.knows(key)}
    return restored


def _migrate(restored: Restored, migration: Migration, version: int, schema: Schema, kept: Container[int]) -> None:
    def node(name: str) -> str:
        return migration.rename_nodes.get(name, name)

    def target(each: Target) -> Target:
        if isinstance(each, str):
            return node(each)
        return Send(node(each.node), keys(each.arg) if isinstance(each.arg, dict) else each.arg)

    def keys(values: Values) -> Values:
        return {migration.rename_keys.get(key, key): value for key, value in values.items()}

    values = keys(restored.values)
    for index, memory in sorted(restored.memories.items(), key=lambda entry: (entry[0] != AMENDMENT, entry[0])):
        if (result := memory.result) and memory.version <= version:
            writes = tuple(map(keys, result.writes))
            if migration.state and index in kept:
                for update in writes:
                    values = schema.reduce(values, [(START, update)], restored.step, expire=False)
                writes = ()
            memory.result = replace(result, writes=writes, goto=tuple(map(target, result.goto)))
    restored.values = values
    restored.next = tuple(map(target, restored.next))
    restored.held, restored.ran = tuple(map(node, restored.held)), tuple(map(node, restored.ran))
    restored.waited = tuple(map(node, restored.waited))
    restored.arrivals = {
        Join(tuple(sorted(map(node, join.sources))), node(join.target)): set(map(node, seen))
        for join, seen in restored.arrivals.items()
    }


def _converted(convert: Any, values: Values, what: str) -> Values:
    """What `convert` returns, over the keys that it has not deleted from its argument."""
    given = copy(values)
    try:
        converted = convert(given)
    except Exception as error:
        raise IncompatibleThreadError(
            f"{what} raised {error!r}.\nMend it. An early checkpoint may lack keys that later nodes write."
        ) from error
    if not isinstance(converted, dict):
        raise IncompatibleThreadError(
            f"{what} returned {type(converted).__name__}.\nReturn a dict of the keys to change."
        )
    return copy({**given, **converted})  # type: ignore[no-any-return]

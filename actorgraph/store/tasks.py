"""What is remembered about a task of an open step, and how that becomes a record."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from actorgraph.commands import Command, Interrupt, Overwrite, Send
from actorgraph.errors import SerializationError
from actorgraph.state.channels import Values
from actorgraph.state.results import Result
from actorgraph.store.changes import Change, Patch, Put, Rebuilder, difference, patch
from actorgraph.store.codec import encode
from actorgraph.store.records import StoredResult, TaskRecord
from actorgraph.store.sharing import unshare

StoredTarget = str | tuple[str, Change]


class Memory(Struct):
    """All that outlives one attempt of a task."""

    result: Result | None = None
    attempts: int = 0
    error: str = ""
    interrupts: tuple[Interrupt, ...] = ()
    answers: dict[str, Any] = {}
    """By interrupt id, including those of the task's subgraphs."""
    once: dict[str, Any] = {}
    travel: list[tuple[str, int]] = []
    version: int = 1
    """The graph's `version` when `result` was made."""


def pack_memory(memory: Memory, values: Values, untracked: frozenset[str]) -> TaskRecord:
    return TaskRecord(
        pack_result(memory.result, values, untracked, memory.version) if memory.result else None,
        memory.attempts,
        memory.error,
        [(each.id, _encoded(each.value, "an interrupt's value")) for each in memory.interrupts],
        {key: _encoded(value, "an answer") for key, value in memory.answers.items()},
        {key: _encoded(value, f"the result of once({key!r})") for key, value in memory.once.items()},
        memory.travel,
    )


def unpack_memory(
    record: TaskRecord, values: Values, step_changes: Callable[[], Patch], rebuilder: Rebuilder
) -> Memory:
    return Memory(
        _unpack_result(record.result, values, step_changes, rebuilder) if record.result else None,
        record.attempts,
        record.error,
        tuple(Interrupt(rebuilder.decode(data, "an interrupt"), key) for key, data in record.interrupts),
        {key: rebuilder.decode(data, "an answer") for key, data in record.answers.items()},
        {key: rebuilder.decode(data, key) for key, data in record.once.items()},
        record.travel,
        record.result.version if record.result else 1,
    )


def pack_result(result: Result, values: Values, untracked: frozenset[str], version: int) -> StoredResult:
    stored = StoredResult([], follow_edges=result.follow_edges, version=version)
    for position, update in enumerate(result.writes):
        if untracked or Overwrite in map(type, update.values()):
            stored.overwrites += [(position, key) for key, each in update.items() if type(each) is Overwrite]
            update = {key: _unwrapped(each) for key, each in update.items() if key not in untracked}
        changed: Any = patch(values, update).changed
        stored.writes.append(changed if len(changed) == len(update) else dict.fromkeys(update) | changed)
    if result.goto:
        stored.goto = pack_targets(result.goto, values, untracked)
    if result.route:
        stored.route = encode(result.route)
    if result.parent:
        commands = [(each.update, each.goto, each.route) for each in result.parent]
        stored.parent = _encoded(commands, "a Command for the parent")
    return stored


def _unpack_result(
    stored: StoredResult, values: Values, step_changes: Callable[[], Patch], rebuilder: Rebuilder
) -> Result:
    writes = tuple(
        {
            key: _applied(values.get(key), change, key, rebuilder)
            for key, change in unshare(update, step_changes).items()
        }
        for update in stored.writes
    )
    for position, key in stored.overwrites:
        writes[position][key] = Overwrite(writes[position][key])
    commands = rebuilder.decode(stored.parent, "a Command") if stored.parent else ()
    return Result(
        writes,
        unpack_targets(stored.goto, values, rebuilder),
        rebuilder.decode(stored.route, "a route") if stored.route else (),
        tuple(Command(update=update, goto=goto, route=route) for update, goto, route in commands),
        stored.follow_edges,
    )


def pack_targets(targets: Iterable[str | Send], values: Values, untracked: frozenset[str]) -> list[StoredTarget]:
    """A payload is stored as its difference from the state, which it often repeats."""
    return [each if isinstance(each, str) else (each.node, _payload(each, values, untracked)) for each in targets]


def unpack_targets(stored: list[StoredTarget], values: Values, rebuilder: Rebuilder) -> tuple[str | Send, ...]:
    return tuple(
        each if isinstance(each, str) else Send(each[0], _applied(values, each[1], None, rebuilder)) for each in stored
    )


def _payload(send: Send, values: Values, untracked: frozenset[str]) -> Change:
    arg = send.arg
    if untracked and type(arg) is dict:
        arg = {key: value for key, value in arg.items() if key not in untracked}
    try:
        if type(arg) is dict and any(type(values.get(key)) in (list, dict, str) for key in arg):
            return difference(values, arg) or Patch({})
        return Put(encode(arg))
    except SerializationError as error:
        if type(arg) is dict:
            patch({}, arg)  # Raises the same error, with the key's name.
        raise SerializationError(f"the Send to {send.node!r} cannot be stored: {error}") from None


def _applied(old: Any, change: Change | None, key: Any, rebuilder: Rebuilder) -> Any:
    rebuilder.release()
    return old if change is None else rebuilder.apply(old, change, key)


def _unwrapped(written: Any) -> Any:
    return written.value if type(written) is Overwrite else written


def _encoded(value: Any, what: str) -> bytes:
    try:
        return encode(value)
    except SerializationError as error:
        raise SerializationError(f"{what} cannot be stored: {error}") from None

"""Commands that look after a store: check, prune and backup."""

from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from typing import Any

from actorgraph.actors.checkpoint import CheckpointActor, checkpoint_actor
from actorgraph.api.insight.wording import count
from actorgraph.api.recovery import ThreadProblem
from actorgraph.cli.browsing import no_thread
from actorgraph.cli.loading import load_graph, open_store
from actorgraph.cli.report import Exit, Failure, Report
from actorgraph.errors import ActorGraphError, CorruptStoreError
from actorgraph.graph.policies import RetentionPolicy
from actorgraph.store.line import Line
from actorgraph.store.lmdb import LmdbSaver
from actorgraph.store.reading import StoreReader, thread_id_of
from actorgraph.store.records import HEADS, Address, Head, unseal

_NO_THREAD = ""


def check(arguments: Namespace) -> Report:
    graph = load_graph(arguments.graph) if arguments.graph else None
    threads, problems = _inspect(arguments.store)
    if graph and not problems:
        with open_store(arguments.store) as saver:
            problems = graph.with_config(checkpointer=saver).check_threads(every_graph=not arguments.shared_store)
    return _findings({"threads": threads}, problems, f"Checked {count(threads, 'thread')}")


def _inspect(path: str) -> tuple[int, list[ThreadProblem]]:
    """How many threads a store has, and its damage."""
    problems: list[ThreadProblem] = []
    threads = 0
    try:
        with open_store(path) as saver:
            saver.check()
            reader = StoreReader(saver, lenient=True)
            for key, entry in reader.entries(HEADS, b"i"):
                threads += 1
                problems += _damage(reader, key, entry)
    except CorruptStoreError as error:
        problems.append(ThreadProblem(_NO_THREAD, str(error)))
    return threads, problems


def _findings(data: dict[str, Any], problems: list[ThreadProblem], done: str) -> Report:
    found = [{"thread_id": thread_id or None, "reason": reason} for thread_id, reason in problems]
    lines = [f"{f'Thread {name!r}' if name else 'The store'}: {' '.join(reason.split())}" for name, reason in problems]
    lines.append(f"{done}: {count(len(problems), 'problem')}.")
    return Report(data | {"problems": found}, lines, Exit.TROUBLE if problems else Exit.OK)


def _damage(reader: StoreReader, key: bytes, entry: bytes) -> Iterator[ThreadProblem]:
    thread_id = _NO_THREAD
    try:
        address = Address(thread_id := thread_id_of(unseal(key, entry, Head)))
        # Subgraphs' lines cannot be named from outside, so they are checked record by record.
        records = b"t" + address.thread
        for record in reader.entries(records, records + b"\xff"):
            unseal(*record, list)
        deque(map(reader.next_of, reader.history(address)), maxlen=0)
        if found := reader.find(address):
            reader.memories(address, found[1])
            reader.outline(found[1])
    except ActorGraphError as error:
        yield ThreadProblem(thread_id, str(error))


def prune(arguments: Namespace) -> Report:
    if arguments.keep_last is None and arguments.max_age is None:
        raise Failure(Exit.USAGE, "prune needs to know what to keep.\nGive --keep-last, --max-age or both.")
    policy, dry = RetentionPolicy(arguments.keep_last, arguments.max_age), arguments.dry_run
    # Opened read-only first, since opening a mistyped path for writing would make a store there.
    with open_store(arguments.store), LmdbSaver(arguments.store, readonly=dry) as saver:
        store = checkpoint_actor(saver)
        if arguments.thread is not None and store.reader.head(Address(arguments.thread))[0] is None:
            raise no_thread(store.reader, arguments.thread)
        names = [arguments.thread] if arguments.thread is not None else map(thread_id_of, store.reader.heads())
        pruner = _cut if dry else _prune_if_free
        dropped = {name: pruner(store, Address(name), policy) for name in names}
    busy = [name for name, number in dropped.items() if number is None]
    numbers = [number for number in dropped.values() if number]
    done = f"{count(sum(numbers), 'checkpoint')} of {count(len(numbers), 'thread')}"
    lines = [f"{'Would drop' if dry else 'Dropped'} {done}.", *(f"Left {name!r}: a run holds it." for name in busy)]
    return Report({"checkpoints": sum(numbers), "threads": len(numbers), "busy": busy, "dry_run": dry}, lines)


def _prune_if_free(store: CheckpointActor, address: Address, policy: RetentionPolicy) -> int | None:
    """A run's next commit is guarded by the head, so changing the head under a run would fail it."""
    if not _cut(store, address, policy):
        return 0  # And no run is kept waiting for a thread that has nothing to lose.
    if (claim := store.owners.take_if_free(address)) is None:
        return None
    try:
        return _cut(store, address, policy, commits=True)
    finally:
        store.owners.tell(store.owners.release, claim)


def _cut(store: CheckpointActor, address: Address, policy: RetentionPolicy, *, commits: bool = False) -> int:
    head, entry = store.reader.head(address)
    if head is None:
        return 0
    line, floor = Line(address, head, entry, None), head.floor
    line.prune(policy, store.reader, head.seq)
    if commits and head.floor > floor:
        line.put(address.head, head)  # As it is: pruning is no activity, so the time of its last update stays.
        store.commit_now(line.take(with_head=False))
    return head.floor - floor


def backup(arguments: Namespace) -> Report:
    with open_store(arguments.store) as saver:
        saver.backup(arguments.destination)
    # A damaged copy is kept: its other threads may be all that is left.
    threads, problems = _inspect(arguments.destination)
    with open_store(arguments.destination) as copy:
        path, size = str(copy.path), copy.size()
    done = f"Copied {count(threads, 'thread')} ({count(size, 'byte')}) to {path}, and checked the copy"
    return _findings({"path": path, "threads": threads, "bytes": size}, problems, done)

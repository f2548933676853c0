"""Why a stored thread is not going on. Reads the store; needs no graph."""

import reprlib
import time

from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.api.insight.wording import Reason, cause, count, encodable, listed, span
from actorgraph.commands import START
from actorgraph.store.checkpointer import SharedCheckpointer
from actorgraph.store.reading import Position, StoreReader
from actorgraph.store.records import MAX_RECOVERIES, Address, Checkpoint, Head
from actorgraph.store.tasks import Memory

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120
_CONTINUE = "invoke(None, config) continues it"


def lenient_reader(store: CheckpointActor) -> StoreReader:
    """Reads values whose classes this process lacks."""
    return StoreReader(store.reader.saver, lenient=True)


def next_names(position: Position) -> list[str]:
    """The node of each task that follows a checkpoint."""
    return [each if isinstance(each, str) else each[0] for each in position.record.next]


def other_graph(head: Head, graph: str | None) -> str | None:
    """The name of the graph that last ran a thread, unless that is `graph`, or `graph` is None."""
    return head.given.graph if head.given and graph not in (None, head.given.graph) else None


def thread_reason(
    store: CheckpointActor, thread_id: str, *, graph: str | None = None, misfit: str | None = None, quotes: bool = False
) -> Reason:
    """A whole sentence. Blocks.

    `graph` is the name of the graph that asks, and `misfit` is why that could not continue the thread.
    A question may hold state, so it is shown only with `quotes`.
    """
    reader, address = lenient_reader(store), Address(thread_id)
    holder = _holder(store, address)  # Asked before and after, since a run may end or begin during the read.
    if (found := reader.find(address)) is None:
        return unknown_thread(thread_id)
    head, position = found
    owner, step = other_graph(head, graph), position.record.step
    memories = reader.memories(address, position)
    tasks = [(name, memories.get(index) or Memory()) for index, name in enumerate(next_names(position))]
    tasks = [(name, memory) for name, memory in tasks if not memory.result]
    if head.status == "running" and (holder := holder or _holder(store, address)):
        kind, text = "elsewhere", f"is {_place(step, tasks)}, held by {holder}"
    elif misfit and head.status != "done":
        under = f" under {graph!r}" if owner else ""
        kind, text = "incompatible", f"cannot go on{under}: {' '.join(misfit.split())}"
    elif head.status == "running":
        kind, text = "crashed", _left_unfinished(store, head, _place(step, tasks), owner)
    else:
        kind, text = _at_rest(head, position.record, tasks, quotes)
    whose = f" of graph {owner!r}" if owner else ""
    stop = "" if text.endswith((".", "?")) else "."
    return Reason(kind, encodable(f"Thread {thread_id!r}{whose} {text}{stop}"))


def unknown_thread(thread_id: str) -> Reason:
    return Reason("unknown", f"No live run or stored thread has the id {thread_id!r}.")


def _holder(store: CheckpointActor, address: Address) -> str | None:
    """The store says "running" both while a run holds the thread and after its process has died."""
    if address.head in store.owners.queues:
        return "a graph or call of this process; ask the graph that runs it why it waits"
    is_locked = getattr(store.saver, "is_locked", None)
    return "a live process; ask that process why it waits" if is_locked and is_locked(address.head) else None


def _place(step: int, tasks: list[tuple[str, Memory]]) -> str:
    names = listed(name for name, _ in tasks if name != START)
    return f"at step {step + 1}" + (f", before {names}" if names else "")


def _left_unfinished(store: CheckpointActor, head: Head, place: str, owner: str | None) -> str:
    place += f" (last commit {span(time.time() - head.updated)} ago)"
    remedy = f"that graph's recover() or, after a rename, {_CONTINUE}" if owner else "recover() continues it"
    if head.recoveries >= MAX_RECOVERIES:
        remedy = f"{head.recoveries} recoveries died, so recover() skips it; once the node is mended, {_CONTINUE}"
    if isinstance(store.saver, SharedCheckpointer) and not hasattr(store.saver, "is_locked"):
        return f"is unfinished {place}: unless another process has it, {remedy}"
    return f"was left unfinished {place} by a crash, a close or a failed commit; {remedy}"


def _at_rest(head: Head, record: Checkpoint, tasks: list[tuple[str, Memory]], quotes: bool) -> Reason:
    ago, step = span(time.time() - head.updated), record.step
    if head.status == "done":
        return Reason("done", f"finished {ago} ago, after step {step}; new input starts its next turn")
    if head.status == "failed":
        culprits = listed(name for name, memory in tasks if memory.error)
        where = f"at step {step + 1}" + (f" in {culprits}" if culprits else "")
        return Reason("failed", f"failed {ago} ago {where} ({cause(head.error)}); once that is mended, {_CONTINUE}")
    if head.status == "cancelled":
        return Reason("cancelled", f"was cancelled {ago} ago {_place(step, tasks)}; {_CONTINUE}")
    if not head.questions:
        why = {"update": "after update_state", "fork": "after a fork"}.get(record.source, "at a gate")
        return Reason("gate", f"has been paused for {ago} {why} {_place(step, tasks)}; {_CONTINUE}")
    asked = [(name, each) for name, memory in tasks for each in memory.interrupts]
    what = "an answer" if len(head.questions) == 1 else count(len(head.questions), "answer")
    to = f" to {listed(name for name, _ in asked)}" if asked else ""
    quote = f", which asks {_short.repr(asked[0][1].value)}" if quotes and len(asked) == 1 else ""
    return Reason(
        "approval", f"has waited {ago} at step {step + 1} for {what}{to}{quote}; Command(resume=...) gives it"
    )

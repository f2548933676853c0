"""Why a stored thread is not going on. Reads the store; needs no graph."""

import reprlib
import time

from actorgraph.api.insight.node_reasons import Reason
from actorgraph.api.insight.wording import cause, count, encodable, listed, span
from actorgraph.commands import START
from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address, Head
from actorgraph.store.tasks import Memory

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120
_CONTINUE = "invoke(None, config) continues it"


def thread_reason(
    saver: object, thread_id: str, *, locks: object = None, misfit: str | None = None, quotes: bool = False
) -> Reason | None:
    """A whole sentence, or None for a thread that is not stored.

    `locks` is the saver itself, where `saver` only wraps it.
    `misfit` is why today's code cannot continue it. A question may hold state, so it is shown only with `quotes`.
    """
    reader, address = StoreReader(saver, lenient=True), Address(thread_id)
    if (found := reader.find(address)) is None:
        return None
    head, position = found
    if misfit and head.status != "done":
        return Reason("incompatible", encodable(f"Thread {thread_id!r} cannot go on: {' '.join(misfit.split())}"))
    names = [each if isinstance(each, str) else each[0] for each in position.record.next]
    memories = reader.memories(address, position)
    tasks = [(name, memories.get(index) or Memory()) for index, name in enumerate(names)]
    kind, text = _standing(head, position.record.step, [task for task in tasks if not task[1].result], quotes)
    if kind == "crashed":
        kind, text = _unfinished(locks or saver, address, text)
    return Reason(kind, encodable(f"Thread {thread_id!r} {text}."))


def unknown_thread(thread_id: str) -> Reason:
    return Reason("unknown", f"No live run or stored thread has the id {thread_id!r}.")


def _standing(head: Head, step: int, tasks: list[tuple[str, Memory]], quotes: bool) -> Reason:
    ago, names = span(time.time() - head.updated), listed(name for name, _ in tasks if name != START)
    where = f"at step {step + 1}" + (f", before {names}" if names else "")
    if head.status == "done":
        return Reason("done", f"finished {ago} ago, after step {step}; new input starts its next turn")
    if head.status == "failed":
        culprits = listed(name for name, memory in tasks if memory.error)
        where = f"at step {step + 1}" + (f" in {culprits}" if culprits else "")
        return Reason("failed", f"failed {ago} ago {where} ({cause(head.error)}); once that is mended, {_CONTINUE}")
    if head.status == "cancelled":
        return Reason("cancelled", f"was cancelled {ago} ago {where}; {_CONTINUE}")
    if head.status == "running":
        return Reason("crashed", f"{where} (last commit {ago} ago)")
    if not head.questions:
        return Reason("gate", f"has been paused for {ago} at a gate {where}; {_CONTINUE}")
    asked = [(name, each) for name, memory in tasks for each in memory.interrupts]
    what = "an answer" if len(head.questions) == 1 else count(len(head.questions), "answer")
    to = f" to {listed(name for name, _ in asked)}" if asked else ""
    quote = f", which asks {_short.repr(asked[0][1].value)}" if quotes and len(asked) == 1 else ""
    return Reason(
        "approval", f"has waited {ago} at step {step + 1} for {what}{to}{quote}; Command(resume=...) gives it"
    )


def _unfinished(saver: object, address: Address, where: str) -> Reason:
    """The store says "running" both while a run holds the thread and after its process has died."""
    is_locked = getattr(saver, "is_locked", None)
    if is_locked and is_locked(address.head):
        return Reason("elsewhere", f"is held by a live process {where}; ask that process why it waits")
    if is_locked is None and hasattr(saver, "try_lock"):
        return Reason("crashed", f"is unfinished {where}: unless another process has it, recover() continues it")
    return Reason(
        "crashed", f"was left unfinished {where} by a crash, a close or a failed commit; recover() continues it"
    )

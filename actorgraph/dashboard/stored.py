"""A store, as the dashboard shows it when the application is not there: each thread stands for a run."""

import time
from itertools import islice, pairwise
from typing import Any

from actorgraph.actors.checkpoint import checkpoint_actor
from actorgraph.api.insight.survey import STATUSES
from actorgraph.api.insight.thread_reasons import lenient_reader, thread_reason
from actorgraph.api.insight.wording import clip
from actorgraph.commands import START
from actorgraph.dashboard.exchange import Refusal
from actorgraph.dashboard.history import MAX_KEYS, MAX_SPANS, Span, Timeline
from actorgraph.dashboard.previews import Previewer
from actorgraph.dashboard.threads import MAX_THREADS, ThreadLister, structure_of
from actorgraph.state.channels import Values
from actorgraph.state.sameness import same
from actorgraph.store.checkpointer import Checkpointer
from actorgraph.store.reading import Position, thread_id_of
from actorgraph.store.records import Address, Head, digest

_MAX_WAITING = 10


class StoredThreads:
    def __init__(self, saver: Checkpointer, previewer: Previewer) -> None:
        self._store, self._previewer = checkpoint_actor(saver), previewer
        self._reader = lenient_reader(self._store)
        self._name = getattr(getattr(saver, "path", None), "name", type(saver).__name__)
        self._threads = ThreadLister(self._reader, previewer)
        self._last_shown: tuple[Head, dict[str, Any]] | None = None

    def overview(self, after_event: int, after_sample: int) -> dict[str, Any]:
        statuses, newest, *_ = self._threads.listing()
        unfinished = [head for head in reversed(newest) if head.status == "running"][:_MAX_WAITING]
        total = statuses.total()
        return {
            "name": self._name,
            "instance": "store",
            "is_store": True,
            "threads": {status: statuses[status] for status in STATUSES},
            "waiting": [self._waiting_row(head) for head in unfinished],
            "runs": [self._heading(head).summary() for head in newest],
            "note": f"The newest {MAX_THREADS} of {total:,} threads." if total > MAX_THREADS else "",
            **{name: [] for name in ("nodes", "events", "samples")},
        }

    def _heading(self, head: Head) -> Timeline:
        thread = thread_id_of(head)
        return Timeline(thread, thread, head.updated, head.status, error=head.error or None)

    def _waiting_row(self, head: Head) -> dict[str, Any]:
        thread, seconds = thread_id_of(head), time.time() - head.updated
        return {"id": thread, "thread": thread, "seconds": seconds, "why": self.why(thread)["why"], "tone": "warn"}

    def _head(self, thread: str) -> Head:
        if (head := self._reader.head(Address(thread))[0]) is None:
            raise Refusal(404, f"The store has no thread {thread!r}.")
        return head

    def structure(self, run: str | None) -> dict[str, Any]:
        """The graph as it was at the thread's newest checkpoint."""
        if run is None:
            raise Refusal(400, "a store's threads may each have a graph of their own.\nAdd ?run=THREAD to the address.")
        return structure_of(self._reader.outline(self._reader.position(Address(run), self._head(run).seq)))

    def timeline(self, run: str) -> dict[str, Any]:
        head, last = self._head(run), self._last_shown
        if last is None or last[0] != head:
            last = self._last_shown = (head, self._timeline(head))
        return last[1] | {"why": self.why(run)["why"]}

    def _timeline(self, head: Head) -> dict[str, Any]:
        timeline, address = self._heading(head), Address(thread_id_of(head))
        # Spans are made as positions go by, so that only two states are held at once.
        positions = islice(self._reader.history(address), MAX_SPANS + 1)
        spans = [self._span(before, after) for after, before in pairwise(positions)][::-1]
        elapsed = 0.0
        for span in spans:  # End to end, since days may lie between a thread's turns.
            span.ready = span.start = elapsed
            span.end = elapsed = elapsed + span.end
        timeline.spans.extend(spans)
        newest = self._reader.position(address, head.seq)
        timeline.steps = max(newest.record.step, 0)
        return timeline.in_full() | {"shape": digest(repr(self._reader.outline(newest)), 8).hex()}

    def _span(self, before: Position, after: Position) -> Span:
        record = after.record
        ran = ", ".join("input" if name == START else name for name in dict.fromkeys(record.ran))
        seconds = max(record.created - before.record.created, 0.0) if record.source == "loop" else 0.0
        label = ran if record.source == "loop" else "new turn" if record.source == "input" else record.source
        changes = self._changes(before.values, after.values)
        return Span(clip(label or "input", 200), record.step, 1, 0.0, 0.0, seconds, "done", None, changes)

    def _changes(self, old: Values, new: Values) -> list[tuple[str, str]]:
        changes = []
        for key in islice((key for key in new if key not in old or not same(old[key], new[key])), MAX_KEYS):
            value, was = new[key], old.get(key)
            has_grown = type(value) is list and type(was) is list and was and same(value[: len(was)], was)
            text = self._previewer.text(key, value[len(old[key]) :] if has_grown else value)
            changes.append((clip(key, 60), f"+ {text}" if has_grown else text))
        return changes

    def stacks(self, node: str) -> list[dict[str, Any]]:
        return []

    def approvals(self) -> dict[str, Any]:
        return self._threads.approvals()

    def why(self, thread_id: str | None) -> dict[str, str]:
        if not thread_id:
            raise Refusal(400, "a store can say only why one thread waits.\nAdd ?thread=ID to the address.")
        kind, text = thread_reason(self._store, thread_id)
        return {"why": text, "kind": kind}

    def health(self) -> dict[str, Any]:
        raise Refusal(404, "this dashboard shows a store, which has no nodes or live runs.\nAsk the application's.")

    def metrics(self) -> str:
        raise Refusal(404, "this dashboard shows a store, which has no metrics.\nScrape the application's.")

    def trouble(self) -> str | None:
        return None

    def control(self, body: bytes) -> None:
        raise Refusal(403, "a store's dashboard is read-only.")

    def close(self) -> None:
        """The saver is its caller's to close."""

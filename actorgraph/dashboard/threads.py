"""What a store says of its threads: which are newest, and what the paused ones ask."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from heapq import heappush, heappushpop
from typing import Any, NamedTuple

from actorgraph.api.insight.health import left_out
from actorgraph.api.insight.thread_reasons import next_names, other_graph
from actorgraph.commands import START
from actorgraph.dashboard.previews import Previewer
from actorgraph.errors import ActorGraphError
from actorgraph.store.reading import StoreReader, thread_id_of
from actorgraph.store.records import Address, Head

MAX_THREADS, MAX_APPROVALS = 200, 20
_REST = 200
"""After reading the store, it is left alone this many times as long as that took."""


class Listing(NamedTuple):
    statuses: Counter[str]
    newest: list[Head]
    approvals: list[dict[str, Any]]
    """Of the `MAX_APPROVALS` threads that have waited longest."""
    other_graphs: Counter[str]
    """By graph name, the unfinished threads that are left out of the rest."""


_Ranked = tuple[float, bytes, Head]


class ThreadLister:
    """Lists the threads of the graph named `graph` or, with None, of every graph."""

    def __init__(self, reader: StoreReader, previewer: Previewer, graph: str | None = None) -> None:
        self._reader, self._previewer, self._graph = reader, previewer, graph
        self._latest = Listing(Counter(), [], [], Counter())
        self._fresh_until = 0.0
        self._reading = threading.Lock()
        self._asked: dict[tuple[bytes, float], list[dict[str, Any]]] = {}

    def listing(self) -> Listing:
        """A store that hangs holds one caller. The others soon get the last listing."""
        if time.monotonic() >= self._fresh_until and self._reading.acquire(timeout=1.0):
            try:
                began = time.thread_time()
                self._latest = self._read()
                self._fresh_until = time.monotonic() + _REST * (time.thread_time() - began)
            finally:
                self._reading.release()
        return self._latest

    def refresh_soon(self) -> None:
        self._fresh_until = 0.0

    def approvals(self) -> dict[str, Any]:
        listing = self.listing()
        note = left_out(listing.other_graphs) if listing.other_graphs else ""
        return {"approvals": listing.approvals, "total": listing.statuses["paused"], "note": note}

    def _read(self) -> Listing:
        statuses: Counter[str] = Counter()
        others: Counter[str] = Counter()
        newest: list[_Ranked] = []
        paused: list[_Ranked] = []
        for head in self._reader.heads():
            if (owner := other_graph(head, self._graph)) is None:
                statuses[head.status] += 1
                _keep_highest(newest, MAX_THREADS, head.updated, head)
                if head.status == "paused":
                    _keep_highest(paused, MAX_APPROVALS, -head.updated, head)
            elif head.status != "done":
                others[owner] += 1
        waiting = {(head.thread_id, head.updated): head for *_, head in sorted(paused, reverse=True)}
        self._asked = {key: self._asked.get(key) or list(self._questions(head)) for key, head in waiting.items()}
        approvals = [each for questions in self._asked.values() for each in questions]
        return Listing(statuses, [head for *_, head in sorted(newest, reverse=True)], approvals, others)

    def _questions(self, head: Head) -> Iterator[dict[str, Any]]:
        address = Address(thread_id_of(head))
        common = {"thread": address.thread_id, "since": head.updated, "checkpoint": head.seq}
        try:
            position = self._reader.position(address, head.seq)
            memories = self._reader.memories(address, position)
        except ActorGraphError:
            return  # It has moved on, or is damaged; either way the other threads can still be shown.
        names = next_names(position)
        if not head.questions:
            yield common | {"node": ", ".join(list(dict.fromkeys(names))[:8]), "question": None, "text": None}
        asked = [(index, each) for index, memory in memories.items() for each in memory.interrupts]
        for index, question in [each for each in asked if each[1].id in head.questions][:MAX_APPROVALS]:
            text = self._previewer.text("question", question.value, 1000)
            yield common | {"node": names[index], "question": question.id, "text": text}


def _keep_highest(heap: list[_Ranked], size: int, rank: float, head: Head) -> None:
    (heappush if len(heap) < size else heappushpop)(heap, (rank, head.thread_id, head))


def structure_of(outline: Mapping[str, Any]) -> dict[str, Any]:
    """The nodes and edges to draw, from `Topology.outline` or a stored copy of it."""
    edges = [
        {"source": source, "target": target, "kind": kind, "label": None if label == target else label}
        for source, entry in outline.items()
        for target, kind, label in entry["edges"]
    ]
    names = dict.fromkeys((START, *outline, *(edge["target"] for edge in edges)))
    nodes = [{"name": name, "origin": outline.get(name, {}).get("origin", "compiled")} for name in names]
    return {"nodes": nodes, "edges": edges}

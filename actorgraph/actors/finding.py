"""Finds the checkpoint that a run starts from. It only reads, and may block."""

from typing import TYPE_CHECKING

from msgspec import Struct

from actorgraph.actors.fitness import check_subgraphs
from actorgraph.actors.journal import Journal
from actorgraph.actors.questions import Reopened, reopened_questions
from actorgraph.actors.restoring import Restored, restore
from actorgraph.commands import Command
from actorgraph.errors import CheckpointNotFoundError, SerializationError
from actorgraph.store.line import Line
from actorgraph.store.reading import Position
from actorgraph.store.records import Address, Head
from actorgraph.store.timeline import Timeline

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor

Path = list[tuple[str, int]]
"""Checkpoints by namespace, outermost first."""


class Found(Struct):
    """Where a run starts. With no `restored`, that is before its line's first checkpoint."""

    line: Line
    source: Address
    """The line that `restored` is from, which a fork may leave for another."""
    restored: Restored | None = None
    deeper: Path = []
    """The subgraphs' checkpoints to go on from."""
    is_replay: bool = False
    origin: tuple[str, Position] | None = None
    """For a run that addresses a subgraph's line from outside, the checkpoint that the line rests on."""
    last_ran: tuple[str, ...] = ()
    """For a revision, the nodes of the last step that really ran."""
    reopened: dict[str, Reopened] = {}

    @property
    def is_own(self) -> bool:
        return self.source.line == self.line.address.line

    @property
    def is_newest(self) -> bool:
        return self.restored is not None and self.is_own and self.restored.position.record.seq == self.line.head.seq


class Finder:
    def __init__(self, run: "Supervisor", journal: Journal) -> None:
        self.run, self.journal, self.request = run, journal, run.request
        self.address, self.reader = journal.address, journal.store.reader

    def find(self) -> Found:
        head, entry = self.reader.head(self.address)
        tip = self.journal.store.tips.take(self.address.head, entry) if head else None
        found = Found(Line(self.address, head, entry, tip), self.address)
        path = self._path(found)
        if path is None or not (path or head):
            found.line.tip = None
            return found
        position = self._named(found, path) if path else self._newest(found.line)
        schema, options = self.run.topology.schema, self.run.options
        found.restored = restore(self.reader, found.source, position, schema, options, is_open=not found.is_replay)
        record = position.record
        if record.origin and found.is_own and not self.run.parent_task:
            ns, seq = record.origin
            found.origin = (ns, self.reader.position(Address(self.address.thread_id, ns), seq))
        if self.request.revision:
            found.last_ran = found.restored.ran if record.source == "loop" else self._last_ran(found, position)
        elif self._continues_thread(found) and not self.request.is_recovery:  # recover() has checked.
            # Now, before an answer is stored or a fallback takes a misfit for the subgraph's own failure.
            check_subgraphs(self.reader, self.run.topology, self.address, found.restored, with_called=False)
        if record.source == "update" and (self.request.answers or self.run.parent_task):
            found.reopened = reopened_questions(self.reader, self.address, found.line.head)
        return found

    def _continues_thread(self, found: Found) -> bool:
        given = self.request.input
        return (given is None or type(given) is Command) and not (found.is_replay or self.run.parent_task)

    def _newest(self, line: Line) -> Position:
        line.tip = line.tip or self.reader.position(self.address, line.head.seq)
        return line.tip

    def _named(self, found: Found, path: Path) -> Position:
        """The first checkpoint of `path`. Notes in `found` whether starting from it is a replay."""
        revision, line, (ns, seq) = self.request.revision, found.line, path[0]
        found.source = Address((revision and revision.from_thread) or self.address.thread_id, ns)
        found.deeper = path[1:]
        if found.is_own and seq == line.head.seq > 0:
            tip = self._newest(line)
            found.is_replay = not self._goes_on_at(tip, found.deeper)
            return tip
        try:
            if line.head.seq:
                self._newest(line)
        except SerializationError:
            pass  # An older checkpoint is the way out of one that cannot be read, and starts a new base.
        found.is_replay = True
        return self.reader.named(found.source, seq)

    def _path(self, found: Found) -> Path | None:
        """Where this run and its subgraphs are to start, if not at their newest. None: before their first."""
        parent, head = self.run.parent_task, found.line.head
        if parent is None:
            return self.request.checkpoints or []
        if head.seq and head.caller == self.request.call_id:
            return []
        path = parent.memory.travel if parent.memory else []
        if path and _call_number(path[0][0]) == _call_number(self.address.ns):
            return path
        return self._on_this_timeline(head) if head.seq and ":" not in self.address.ns else []

    def _on_this_timeline(self, head: Head) -> Path | None:
        timeline = Timeline(self.reader, Address(self.address.thread_id), self.journal.parents[""])
        if record := timeline.newest_of(self.address):
            return [] if record.seq == head.seq else [(self.address.ns, record.seq)]
        if head.floor > 1:
            raise CheckpointNotFoundError(
                f"retention has dropped the state that subgraph {self.address.ns!r} had at this point.\n"
                "Go on from a later checkpoint."
            )
        return None

    def _goes_on_at(self, tip: Position, deeper: Path) -> bool:
        """Whether naming the newest checkpoint continues it. Otherwise that replays its step afresh."""
        for ns, seq in deeper:
            found = self.reader.find(Address(self.address.thread_id, ns))
            if not found or found[0].seq != seq:
                return False
            tip = found[1]
        is_fresh = tip.record.source in ("update", "fork") and not self.run.parent_task
        return self.request.answers is not None or is_fresh

    def _last_ran(self, found: Found, position: Position) -> tuple[str, ...]:
        record, floor = position.record, found.line.head.floor
        if record.source == "update" and "last_ran" in position.notes:
            return tuple(position.notes["last_ran"])
        while record.source != "loop" and found.is_own and record.parent >= floor:
            record = self.reader.record(found.source, record.parent)
        return tuple(record.ran) if record.parent or record.source != "update" else ()


def _call_number(ns: str) -> str:
    """Which of its task's subgraph calls a namespace is for. The first has no number."""
    last = ns.rpartition("|")[2]
    return last if last.isdigit() else ""

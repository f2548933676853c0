"""Makes the chunks of each stream mode out of what happens in one run."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.outlet import Outlet
from actorgraph.actors.runtime import metadata_of
from actorgraph.actors.watchers import Watcher
from actorgraph.commands import INTERRUPT, START, GraphInterrupt, Interrupt
from actorgraph.engine.barrier import Done, Finished, Frame, merge
from actorgraph.events import End, Event, Interrupted, NodeEnd, NodeStart, StateUpdate
from actorgraph.state.channels import Values
from actorgraph.state.copies import copy
from actorgraph.state.lending import lend, take_in
from actorgraph.state.messages import is_message
from actorgraph.state.schema import Schema
from actorgraph.store.records import checkpoint_config, checkpoint_id, task_id

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor


class Reporter(Watcher):
    def __init__(self, run: "Supervisor", outlet: Outlet) -> None:
        self._run, self.outlet, self.modes = run, outlet, outlet.modes
        self.path = tuple(run.request.ns.split("|")) if run.request.ns else ()
        self.follows_tasks = not self.modes.isdisjoint(("tasks", "debug"))
        self.follows_steps = not self.modes.isdisjoint(("values", "checkpoints", "debug"))
        self.is_watcher = not self.modes.isdisjoint(("events", "messages"))
        self.streamed: set[str] = set()
        """Ids of the messages that went out token by token in this step, and so are not sent whole."""

    def write(self, attempt: Attempt, mode: str, data: Any) -> None:
        """A chunk from inside a node. Blocks a plain node while the buffer is full."""
        if mode in self.modes and self._has_room(attempt):
            # A copy of something lent still shares its unread items with the state.
            self.outlet.put(self.path, mode, lend(take_in(data)))

    def _has_room(self, attempt: Attempt) -> bool:
        """Waits for the reader. False if the attempt or the stream has ended by then."""
        if (task := attempt.task) and attempt.actor:  # A router runs in the reader's own turn.
            self.outlet.make_room(task.name)
        return attempt.task is not None and not self.outlet.is_closed

    def attempt_started(self, task: Task, attempt: Attempt) -> None:
        if "events" in self.modes and self._has_room(attempt):
            event = NodeStart(task.frame.step + 1, task.name, task.id, task.attempts)
            read = partial(self._run.topology.schema.export, task.frame.values, lazily=True)
            self.outlet.put(self.path, "events", event.with_state(read))

    def event(self, run: "Supervisor", event: Event) -> None:
        if "events" not in self.modes:
            return
        schema = run.topology.schema
        if isinstance(event, StateUpdate | End):
            event = replace(event, state=schema.export(event.state, lazily=True))
        elif isinstance(event, NodeEnd):
            result = event.update
            event = replace(event, update=result.shown(schema), goto=copy(result.goto))
            event = event.with_state(partial(_state_after, schema, run.frame, Done(event.node, result)))
        elif isinstance(event, Interrupted):
            event = copy(event)
        self.outlet.put(self.path, "events", event)

    def task_began(self, task: Task) -> None:
        trigger = f"branch:to:{task.name}" if isinstance(task.frame.next[task.index], str) else "__pregel_push"
        payload = {"id": task.id, "name": task.name, "input": task.input(), "triggers": (trigger,)}
        self._put_with_debug("tasks", "task", task.frame.step + 1, payload)

    def task_ended(self, task: Task, *, is_cached: bool = False) -> None:
        schema = self._run.topology.schema
        if task.error is None and "messages" in self.modes and not is_cached:
            self._put_messages(task)
        if task.error is None and "updates" in self.modes:
            chunk = {task.name: task.result.shown(schema)}
            self.outlet.put(self.path, "updates", chunk | {"__metadata__": {"cached": True}} if is_cached else chunk)
        if self.follows_tasks:
            paused = task.error.interrupts if isinstance(task.error, GraphInterrupt) else None
            payload = {
                "id": task.id,
                "name": task.name,
                "error": task.error if paused is None else None,
                "result": (task.error is None and task.result.shown(schema)) or {},
                "interrupts": [{"value": copy(each.value), "id": each.id} for each in paused or ()],
            }
            self._put_with_debug("tasks", "task_result", task.frame.step + 1, payload)

    def _put_messages(self, task: Task) -> None:
        if task.node.subgraph and self.outlet.subgraphs:
            return  # Its own nodes have sent them.
        for key, written in (entry for update in task.result.writes for entry in update.items()):
            if fresh := [each for each in _messages_in(written) if each.id not in self.streamed]:
                known = {each.id for each in _messages_in(task.frame.values.get(key))} - {None}
                for message in fresh:
                    if message.id not in known and message.type != "remove":
                        self.outlet.put(self.path, "messages", (copy(message), metadata_of(task)))

    def values(self, values: Values, interrupts: tuple[Interrupt, ...] = ()) -> None:
        if "values" in self.modes:
            chunk = self._run.topology.schema.export(values, everything=True, lazily=True)
            if interrupts:
                chunk = {**(chunk if isinstance(chunk, dict) else {}), INTERRUPT: copy(interrupts)}
            self.outlet.put(self.path, "values", chunk)

    def barrier_passed(self, before: Frame, frame: Frame, done: Sequence[Finished]) -> None:
        journal = self._run.journal
        if journal and done[0].name == START and before.next:
            self.checkpoint(before, "input", journal.seq - 1)
        if any(update for task in done for update in task.result.writes) or done[0].name == START:
            self.values(frame.values)
        if journal:
            self.checkpoint(frame, "loop", journal.seq)

    def checkpoint(self, frame: Frame, source: str, seq: int) -> None:
        journal = self._run.journal
        if journal is None or self.modes.isdisjoint(("checkpoints", "debug")):
            return
        address, tip = journal.address, journal.line.tip
        parent = tip.record.parent if tip and tip.record.seq == seq else seq - 1
        parents = {ns: checkpoint_id(each) for ns, each in journal.parents.items()}
        ids = (task_id(address.line, seq, frame.step, index) for index in range(len(frame.next)))
        payload = {
            "config": checkpoint_config(address, seq, journal.parents),
            "parent_config": checkpoint_config(address, parent, journal.parents) if parent > 0 else None,
            "values": self._run.topology.schema.export(frame.values, everything=True, lazily=True),
            "metadata": {"source": source, "step": frame.step, "parents": parents},
            "next": list(frame.names),
            "tasks": [
                {"id": each, "name": name, "interrupts": (), "state": None}
                for each, name in zip(ids, frame.names, strict=True)
            ],
        }
        self._put_with_debug("checkpoints", "checkpoint", frame.step, payload)

    def paused(self, frame: Frame, questions: Iterable[tuple[Interrupt, ...]], values: Values) -> None:
        """`questions` has an entry for each paused task, or one empty entry for a gate."""
        for interrupts in questions:
            if "updates" in self.modes:
                self.outlet.put(self.path, "updates", {INTERRUPT: copy(interrupts)})
            if interrupts:
                self.values(frame.values, interrupts)
        if values is not frame.values:
            self.values(values)

    def _put_with_debug(self, mode: str, kind: str, step: int, payload: dict[str, Any]) -> None:
        if mode in self.modes:
            self.outlet.put(self.path, mode, payload)
        if "debug" in self.modes:
            now = datetime.now(UTC).isoformat()
            self.outlet.put(self.path, "debug", {"step": step, "timestamp": now, "type": kind, "payload": {**payload}})


def _state_after(schema: Schema, frame: Frame, task: Done) -> Any:
    return schema.export(merge(schema, frame, [task]), lazily=True)


def _messages_in(value: Any) -> list[Any]:
    return [each for each in (value if type(value) is list else [value]) if is_message(each)]

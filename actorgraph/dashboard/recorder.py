"""Records runs' timelines, within a budget, so that watching never costs a busy graph much."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from time import monotonic
from typing import Any

from actorgraph import events
from actorgraph.actors.attempt import Attempt, Task
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.supervisor import Supervisor
from actorgraph.actors.tallies import describe
from actorgraph.actors.watchers import Watcher
from actorgraph.api.insight.wording import clip
from actorgraph.commands import GraphInterrupt
from actorgraph.dashboard.history import MAX_FAILED_RUNS, MAX_KEYS, MAX_LIVE_RUNS, MAX_RUNS, EventLog, Span, Timeline
from actorgraph.dashboard.previews import Previewer

PER_SECOND = 100
"""How many runs and attempts are recorded each second, on average."""
_SAVED_SECONDS, _OWED_SECONDS = 20.0, 2.0
"""How much of that budget can be saved up for a burst, and how far it can be overdrawn."""
_FREE_ATTEMPTS, _CALM_PER_SECOND = 16, 10
"""A run that stays within these is never cut off, whatever is left of the budget."""


class Recording:
    """A live run's timeline, with what is needed to go on writing it."""

    def __init__(self, run: Supervisor) -> None:
        thread = run.request.thread_id
        self.timeline = Timeline(run.id, thread and clip(thread, 200), time.time())
        self._now, self._origin = run.now, run.now()
        self.attempts = 0
        self.barrier_at = 0.0
        self.latest: dict[str, Span] = {}
        """By task id, the newest attempt of this step."""

    def elapsed(self) -> float:
        return self._now() - self._origin

    def begin(self, task_id: str, node: str, step: int, attempt: int) -> Span:
        now, earlier = self.elapsed(), self.latest.get(task_id)
        if earlier:
            self.end(earlier, "failed")
        span = self.latest[task_id] = Span(node, step, attempt, earlier.end if earlier else self.barrier_at, now, now)
        self.timeline.spans.append(span)
        return span

    def end(self, span: Span, status: str, error: BaseException | None = None) -> None:
        """Only the first ending counts: an attempt that timed out may return much later."""
        if span.status == "running":
            span.end, span.status, span.error = self.elapsed(), status, None if error is None else describe(error)

    def end_all(self, status: str) -> None:
        for span in list(self.latest.values()):
            self.end(span, status)


class Recorder(Watcher):
    """Its methods run on the threads of runs and nodes. It keeps no run, error or state alive."""

    def __init__(self, previewer: Previewer, log: EventLog) -> None:
        self._previewer, self._log = previewer, log
        self.live: dict[str, Recording] = {}
        self._ended: deque[Timeline] = deque(maxlen=MAX_RUNS)
        self._failed: deque[Timeline] = deque(maxlen=MAX_FAILED_RUNS)
        """Apart, so that successes do not push them out."""
        self._paid_until = 0.0
        self.is_sampling = False

    def join(self, guardian: Guardian) -> None:
        if self not in guardian.watchers:
            guardian.watchers += (self,)

    def leave(self, guardian: Guardian) -> None:
        """Runs that it is already watching carry on being watched."""
        while self in (watchers := guardian.watchers):
            others = tuple(each for each in watchers if each is not self)
            if guardian.watchers is watchers:  # Or else a watcher that was just added would be lost.
                guardian.watchers = others

    def timeline(self, run_id: str) -> Timeline | None:
        if recording := self.live.get(run_id):
            return recording.timeline
        return next((each for each in self.timelines() if each.id == run_id), None)

    def timelines(self) -> list[Timeline]:
        """Newest first."""
        live = [each.timeline for each in list(self.live.values())[-MAX_RUNS:]]
        found = {each.id: each for each in (*live, *list(self._ended), *list(self._failed))}
        return sorted(found.values(), key=lambda each: -each.began)

    def _spend(self) -> bool:
        """Charge the budget for one record, and say whether it could pay."""
        now = monotonic()
        self._paid_until = min(max(self._paid_until, now - _SAVED_SECONDS) + 1 / PER_SECOND, now + _OWED_SECONDS)
        return self._paid_until < now

    def wants(self, run: Supervisor) -> bool:
        if self._paid_until < monotonic() and len(self.live) < MAX_LIVE_RUNS:
            return not run.request.revision
        self.is_sampling = True
        self.leave(run.guardian)  # Even being asked costs a very short run 3%. The sampler puts it back.
        return False

    def run_started(self, run: Supervisor) -> None:
        self._spend()
        self.live[run.id] = Recording(run)

    def run_ended(self, run: Supervisor) -> None:
        if recording := self.live.get(run.id):
            timeline = recording.timeline
            timeline.seconds, timeline.error = recording.elapsed(), None if run.error is None else describe(run.error)
            self._archive(recording, run.status, open_spans_as="cancelled")

    def _archive(self, recording: Recording, status: str, *, open_spans_as: str) -> None:
        recording.end_all(open_spans_as)
        recording.timeline.status = status
        (self._failed if status == "failed" else self._ended).append(recording.timeline)
        self.live.pop(recording.timeline.id, None)

    def attempt_started(self, task: Task, attempt: Attempt) -> None:
        if (recording := self.live.get(task.run.id)) is None:
            return
        recording.attempts += 1
        if self._spend() or recording.attempts <= _FREE_ATTEMPTS + _CALM_PER_SECOND * recording.elapsed():
            span = recording.begin(task.id, task.name, task.frame.step + 1, task.attempts)
            attempt.extras.watched[self] = (recording, span)
        else:
            task.run.unwatch(self)
            self.is_sampling = True
            recording.timeline.note = "This run went too fast to record in full, so its timeline stops here."
            self._archive(recording, "cut", open_spans_as="cut")

    def attempt_ended(self, task: Task, attempt: Attempt) -> None:
        if entry := attempt.extras.watched.pop(self, None):
            recording, span = entry
            if isinstance(attempt.error, GraphInterrupt):
                recording.end(span, "paused")
            else:
                recording.end(span, "done" if attempt.error is None else "failed", attempt.error)

    def event(self, run: Supervisor, event: events.Event) -> None:
        if (recording := self.live.get(run.id)) is None:
            return
        if type(event) is events.NodeEnd:
            span = recording.latest.get(event.task_id) or recording.begin(event.task_id, event.node, event.step, 0)
            recording.end(span, "done")
            span.writes = self._previews(entry for update in event.update.writes for entry in update.items())
        elif type(event) is events.StateUpdate:
            self._passed_barrier(recording, event)
        elif type(event) is not events.RouteDispatched:
            self._log_event(recording, event)

    def _passed_barrier(self, recording: Recording, event: events.StateUpdate) -> None:
        if recording.latest:
            recording.timeline.steps += 1
        elif event.keys:
            span = recording.begin("", "input", event.step, 0)
            span.writes = self._previews((key, event.state[key]) for key in event.keys if key in event.state)
        recording.end_all("done")
        recording.latest, recording.barrier_at = {}, recording.elapsed()

    def _log_event(self, recording: Recording, event: events.Event) -> None:
        note, run = self._log.note, recording.timeline
        match event:
            case events.NodeRetry(node=node, error=error):
                if (span := recording.latest.get(event.task_id)) and span.attempt == event.attempt:
                    recording.end(span, "failed", error)
                note("warn", "retry", f"Attempt {event.attempt} of {node!r} failed: {describe(error)}", run)
            case events.NodeFallback(node=node, error=error):
                self._blame(recording, node, event.step, error)
                note("warn", "fallback", f"{node!r} fell back to {event.fallback!r}: {describe(error)}", run)
            case events.CircuitOpen(node=node) | events.CircuitClose(node=node):
                self._log.circuit(node, type(event) is events.CircuitOpen)
            case events.Interrupted():
                what = "for an answer" if event.interrupts else "at a gate"
                note("busy", "paused", f"Paused {what}, with {', '.join(map(repr, event.next[:8]))} next.", run)
            case events.Error(node=None, error=error):
                note("bad", "stopped", describe(error), run)
            case events.Error(node=str(node), error=error):
                self._blame(recording, node, event.step, error)
                note("bad", "failed", f"{node!r} failed in step {event.step}: {describe(error)}", run)

    def _blame(self, recording: Recording, node: str, step: int, error: BaseException) -> None:
        """A timeout or a refusal ends a task without its attempt ending, or beginning."""
        spans = [span for span in list(recording.latest.values()) if span.node == node]
        if not spans:
            spans = [recording.begin(node, node, step, 0)]
        if len(spans) == 1:  # Of several tasks of one node, the event does not say which it was.
            recording.end(spans[0], "failed", error)

    def _previews(self, writes: Iterable[tuple[str, Any]]) -> list[tuple[str, str]]:
        first = list(islice(writes, MAX_KEYS + 1))
        shown = [(clip(str(key), 60), self._previewer.text(str(key), value)) for key, value in first[:MAX_KEYS]]
        return [*shown, ("…", "and more keys")] if len(first) > MAX_KEYS else shown

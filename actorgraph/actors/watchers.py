"""Watchers see runs from the side: logs, traces, the dashboard. A run with none pays nothing for them."""

import sys
from typing import TYPE_CHECKING

from actorgraph.actors.attempt import Attempt, Task
from actorgraph.events import Event

if TYPE_CHECKING:
    from actorgraph.actors.supervisor import Supervisor


class Watcher:
    """Add one to `Guardian.watchers`. Its methods must be quick, safe on any thread, and never raise."""

    def wants(self, run: "Supervisor") -> bool:
        """Whether to watch a run that is beginning. `run.unwatch` ends that early."""
        return True

    def run_started(self, run: "Supervisor") -> None:
        """Called on the run's own thread. `run.context` is what its attempts' contexts are copied from."""

    def run_ended(self, run: "Supervisor") -> None:
        """`run.status` and `run.error` are set."""

    def attempt_started(self, task: Task, attempt: Attempt) -> None:
        """Called just before the node, in the context that the node runs in."""

    def attempt_ended(self, task: Task, attempt: Attempt) -> None:
        """Called in that context when the node returns or raises, even if it was given up long before."""

    def event(self, run: "Supervisor", event: Event) -> None:
        """Every typed event but `NodeStart`. Values in it are held by the runtime: read, never change them."""


class LogContext(Watcher):
    """Binds where a node is to whatever it logs with structlog."""

    def attempt_started(self, task: Task, attempt: Attempt) -> None:
        sys.modules["structlog"].contextvars.bind_contextvars(**task.run.log_fields(task))


LOG_CONTEXT = LogContext()

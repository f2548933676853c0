"""One node's queue and policies: which task starts, waits, is tried again or is refused.

Pure: each method takes a fact and the time, and returns orders. Every submitted ticket gets one `Settle`,
unless it is withdrawn first.
"""

import os
from collections import OrderedDict
from collections.abc import Hashable
from heapq import heappop, heappush
from itertools import count, repeat
from math import inf
from typing import Any, Literal

from msgspec import Struct

from actorgraph.engine.limits import Circuit, RateWindow, RestartBudget
from actorgraph.errors import (
    CircuitOpenError,
    DeadlockError,
    MailboxFullError,
    NodeHungError,
    RestartLimitError,
)
from actorgraph.graph.policies import NodePolicy, RestartPolicy, RetryPolicy

MAX_THREADS = 512
"""How many plain calls one node runs at once, unless its `max_concurrency` says otherwise."""
PROCESSORS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Obstacle = Literal["paused", "circuit", "restart", "starting", "hung", "slots", "rate"]


class Ticket(Struct, eq=False, kw_only=True):
    """A task, as admission sees it."""

    owner: Hashable
    """The outermost run. Owners are served in turn."""
    needs_thread: bool = False
    callers: tuple[Any, ...] = ()
    """Tickets of this same node that are waiting for this one."""
    attempts: int = 0
    epoch: int = 0
    """The circuit's epoch when it let this ticket in."""
    due: float = 0.0
    """When its next attempt may start."""


class Start(Struct):
    ticket: Any


class Settle(Struct):
    """The ticket's one outcome."""

    ticket: Any
    error: BaseException | None = None


class Retry(Struct):
    ticket: Any
    error: BaseException
    delay: float
    attempt: int
    """The one that failed. With no delay, the ticket has already begun its next."""


class CircuitMoved(Struct):
    ticket: Any
    is_open: bool


Order = Start | Settle | Retry | CircuitMoved


class Admission:
    __slots__ = (
        *("name", "policy", "limit", "circuit", "rate", "restarts", "paused", "is_starting", "abandoned"),
        *("running", "nested", "retries", "lines", "sleeping", "_alarms", "_order", "waiting"),
    )

    def __init__(self, name: str, policy: NodePolicy, is_stateful: bool = False) -> None:
        self.name, self.policy = name, policy
        self.limit = policy.max_concurrency or (1 if is_stateful else None)
        if self.limit is None and policy.executor == "process":
            self.limit = PROCESSORS  # Each call takes a process, so the mailbox does the queueing.
        self.circuit = Circuit(policy.circuit_breaker) if policy.circuit_breaker else None
        self.rate = RateWindow(policy.rate_limit) if policy.rate_limit else None
        self.restarts = RestartBudget(policy.restart_policy or RestartPolicy()) if is_stateful else None
        self.paused = False
        self.is_starting = False
        """While one attempt builds the node's instance, the others wait for it."""
        self.abandoned = 0
        self._order = count()
        self.forget_tickets()

    def forget_tickets(self) -> None:
        self.running: dict[Ticket, None] = {}
        self.nested: dict[Ticket, None] = {}
        """Tickets whose callers hold slots. They go first, then retries that are due, then the lines."""
        self.retries: OrderedDict[Ticket, None] = OrderedDict()
        self.lines: OrderedDict[Hashable, OrderedDict[Ticket, None]] = OrderedDict()
        self.sleeping: dict[Ticket, None] = {}
        self._alarms: list[tuple[float, int, Ticket]] = []
        self.waiting = 0
        """How many tickets are here and not running."""

    def submit(self, ticket: Ticket, now: float) -> list[Order]:
        if not self.waiting and ticket.due <= now and not self.obstacle(ticket, now):
            return [self._start(ticket, now)]
        if error := self._turned_away(ticket, now):
            self._leave_circuit(ticket, now)
            return [Settle(ticket, error), *self.advance(now)]
        self._enqueue(ticket, now)
        return self.advance(now)

    def readmit(self, tickets: list[Ticket], now: float) -> list[Order]:
        """Queue again, after `forget_tickets`, what had been accepted. There is always room for it."""
        for ticket in tickets:
            self._enqueue(ticket, now)
        return self.advance(now)

    def succeeded(self, ticket: Ticket, now: float) -> list[Order]:
        del self.running[ticket]
        orders: list[Order] = [Settle(ticket)]
        if self.circuit and self.circuit.succeeded(ticket.epoch):
            orders.insert(0, CircuitMoved(ticket, False))
        return orders + self.advance(now) if self.waiting else orders

    def failed(
        self,
        ticket: Ticket,
        error: BaseException,
        now: float,
        retry: RetryPolicy | None,
        luck: float,
        retry_after: float,
    ) -> list[Order]:
        """`retry` is the policy that covers this error, and `luck` is a random draw from [0, 1), for its jitter."""
        del self.running[ticket]
        orders: list[Order]
        if retry and ticket.attempts < retry.max_attempts:
            delay = retry.interval(ticket.attempts) * (1 - luck / 2 if retry.jitter else 1)
            ticket.due = now + max(delay, retry_after)
            self._enqueue(ticket, now)
            orders = [Retry(ticket, error, max(delay, retry_after), ticket.attempts)]
        else:
            opened = self.circuit and self.circuit.failed(ticket.epoch, now)
            orders = [*([CircuitMoved(ticket, True)] if opened else []), Settle(ticket, error)]
        return orders + self.advance(now)

    def withdraw(self, ticket: Ticket, now: float) -> list[Order]:
        """A ticket paused or was cancelled, wherever it was. That counts neither for nor against the node."""
        if ticket in self.running:
            del self.running[ticket]
        else:
            self._dequeue(ticket)
        self._leave_circuit(ticket, now)
        return self.advance(now)

    def advance(self, now: float) -> list[Order]:
        """Start or refuse all that can be, now that time has passed or something has changed."""
        while self._alarms and self._alarms[0][0] <= now:
            if (ticket := heappop(self._alarms)[2]) in self.sleeping:
                self._dequeue(ticket)
                self._enqueue(ticket, now)
        orders: list[Order] = []
        if self.nested:
            orders += filter(None, map(self._decide, list(self.nested), repeat(now)))
        while self.retries and (order := self._decide(next(iter(self.retries)), now)):
            orders.append(order)
        while self.lines:
            owner = next(iter(self.lines))
            if not (order := self._decide(next(iter(self.lines[owner])), now)):
                break
            orders.append(order)
            if owner in self.lines:
                self.lines.move_to_end(owner)
        return orders

    def wake_at(self, now: float) -> float:
        """When `advance` could next do something. Every method that returns orders has done all that is due."""
        if not (self._alarms or self.circuit or self.rate or self.restarts):
            return inf
        times = [self._alarms[0][0]] if self._alarms else []
        if self.waiting > len(self.sleeping):
            times += [self.circuit.probe_at] if self.circuit else []
            times += [self.rate.free_at] if self.rate else []
            times += [self.restarts.ready_at] if self.restarts else []
        return min((when for when in times if when > now), default=inf)

    def obstacle(self, ticket: Ticket, now: float) -> Obstacle | None:
        """What keeps a ticket that is due from starting."""
        if self.paused:
            return "paused"
        if self.circuit and not ticket.epoch and now < self.circuit.probe_at:
            return "circuit"
        if self.restarts and (self.is_starting or now < self.restarts.ready_at):
            return "starting" if self.is_starting else "restart"
        if self.abandoned and self.abandoned >= self.policy.max_abandoned:
            return "hung"
        if self.limit:
            if len(self.running) >= self.limit:
                return "slots"
        elif len(self.running) >= MAX_THREADS and ticket.needs_thread and not ticket.callers:
            return "slots"
        return "rate" if self.rate and now < self.rate.free_at else None

    def _start(self, ticket: Ticket, now: float) -> Start:
        if self.circuit and not ticket.epoch:
            ticket.epoch = self.circuit.admit(ticket.owner, now)
        if self.rate:
            self.rate.take(now)
        if self.restarts and not self.restarts.has_instance:
            self.is_starting = True
        ticket.attempts += 1
        self.running[ticket] = None
        return Start(ticket)

    def _decide(self, ticket: Ticket, now: float) -> Order | None:
        if not (obstacle := self.obstacle(ticket, now)):
            self._dequeue(ticket)
            return self._start(ticket, now)
        if obstacle == "slots" or not (error := self._refusal(ticket, obstacle, now)):
            return None
        self._dequeue(ticket)
        self._leave_circuit(ticket, now)
        return Settle(ticket, error)

    def _refusal(self, ticket: Ticket, obstacle: Obstacle | None, now: float) -> Exception | None:
        """The error for an obstacle that tickets do not wait for."""
        if obstacle == "circuit" and self.circuit and self.circuit.policy.when_open == "fail":
            # Refusing the probe's own run would cancel the probe, and a fan-out could never close the circuit.
            if self.circuit.state == "half_open" and ticket.owner == self.circuit.prober and not ticket.callers:
                return None
            wait = self.circuit.probe_at - now
            until = "reset_circuit() is called" if wait == inf else f"a probe succeeds, in {wait:.3g} s at most"
            return CircuitOpenError(
                f"the circuit of {self.name!r} is open, and refuses tasks until {until}.\n"
                "Mend what the node calls, or give it a fallback."
            )
        if obstacle == "restart" and self.restarts and self.restarts.is_spent:
            policy = self.restarts.policy
            return RestartLimitError(
                f"node {self.name!r} crashed more than {policy.max_restarts} times in {policy.within:g} s, so it "
                f"stays down for {self.restarts.ready_at - now:.3g} s.\nMend it, then call restart_node()."
            )
        if obstacle == "hung":
            return NodeHungError(
                f"node {self.name!r} has {self.abandoned} abandoned calls that still hold their threads.\n"
                "Give the client that it calls a timeout of its own, or use executor='process'."
            )
        return None

    def _turned_away(self, ticket: Ticket, now: float) -> Exception | None:
        if ticket.due <= now and (error := self._refusal(ticket, self.obstacle(ticket, now), now)):
            return error
        if ticket.callers and self.limit and len(self.running) >= self.limit:
            blocked = {caller for each in (ticket, *self.nested, *self.sleeping) for caller in each.callers}
            if blocked.issuperset(self.running):
                return DeadlockError(
                    f"node {self.name!r} was called from inside itself, and its callers hold all "
                    f"{self.limit} of its slots.\nRaise its max_concurrency above the depth of the calls."
                )
        # A run takes one place however wide it fans out, so a run that is being served is never refused.
        is_full = len(self.lines) >= self.policy.mailbox_size and ticket.owner not in self.lines
        if is_full and not ticket.epoch and all(each.owner != ticket.owner for each in self.running):
            return MailboxFullError(
                f"{len(self.lines)} runs already wait for node {self.name!r}, which is its mailbox_size.\n"
                "Try again later, give it a fallback, or raise its mailbox_size or max_concurrency."
            )
        return None

    def _enqueue(self, ticket: Ticket, now: float) -> None:
        self.waiting += 1
        if ticket.due > now:
            self.sleeping[ticket] = None
            heappush(self._alarms, (ticket.due, next(self._order), ticket))
        elif ticket.callers:
            self.nested[ticket] = None
        elif ticket.due or ticket.epoch:  # A probe must never queue behind the tasks that wait for it.
            self.retries[ticket] = None
        elif ticket.owner in self.lines:
            self.lines[ticket.owner][ticket] = None
        else:
            self.lines[ticket.owner] = OrderedDict({ticket: None})

    def _dequeue(self, ticket: Ticket) -> None:
        self.waiting -= 1
        if ticket in self.nested:
            del self.nested[ticket]
        elif ticket in self.retries:
            del self.retries[ticket]
        elif ticket in self.sleeping:
            del self.sleeping[ticket]
            if len(self._alarms) > 2 * len(self.sleeping):  # An alarm would keep a cancelled run alive.
                self._alarms = sorted(alarm for alarm in self._alarms if alarm[2] in self.sleeping)
        else:
            line = self.lines[ticket.owner]
            del line[ticket]
            if not line:
                del self.lines[ticket.owner]

    def _leave_circuit(self, ticket: Ticket, now: float) -> None:
        if self.circuit:
            self.circuit.withdrawn(ticket.epoch, now)

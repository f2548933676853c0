"""A node's circuit, rate window and restart budget. Pure: time is an argument."""

from collections import deque
from collections.abc import Hashable
from dataclasses import replace
from math import inf
from typing import Literal

from actorgraph.graph.policies import CircuitBreaker, RateLimit, RestartPolicy

MAX_FAILED_STARTS = 5
"""The restart budget of a node whose policy sets none."""


class Circuit:
    """Each task is admitted in an epoch, and its result counts only while that epoch lasts."""

    __slots__ = ("epoch", "failures", "policy", "probe_at", "prober", "state")

    def __init__(self, policy: CircuitBreaker) -> None:
        self.policy = policy
        self.state: Literal["closed", "open", "half_open"] = "closed"
        self.epoch = 1
        self.failures = 0
        self.probe_at = -inf
        """No task is admitted before this."""
        self.prober: Hashable = None
        """The run that the last probe belonged to."""

    def admit(self, owner: Hashable, now: float) -> int:
        """Let a task in, at or after `probe_at`, and return its epoch."""
        if self.state != "closed":
            self.prober = owner
            self._enter("half_open", now + self.policy.probe_timeout)
        return self.epoch

    def succeeded(self, epoch: int) -> bool:
        """Returns whether this closed the circuit."""
        if epoch != self.epoch or not (self.failures or self.state != "closed"):
            return False
        was_closed = self.state == "closed"
        self.failures = 0
        if not was_closed:
            self.reset()
        return not was_closed

    def failed(self, epoch: int, now: float) -> bool:
        """Returns whether this opened the circuit."""
        if epoch != self.epoch:
            return False
        self.failures += 1
        if self.state == "closed" and self.failures < self.policy.failure_threshold:
            return False
        self._enter("open", now + self.policy.reset_after)
        return True

    def withdrawn(self, epoch: int, now: float) -> None:
        """A task left with no verdict. If it was the probe, the next task may be."""
        if epoch == self.epoch and self.state == "half_open":
            self._enter("open", now)

    def hold_open(self) -> None:
        self._enter("open", inf)

    def reset(self) -> None:
        self.failures = 0
        self._enter("closed", -inf)

    def _enter(self, state: Literal["closed", "open", "half_open"], probe_at: float) -> None:
        self.state, self.probe_at, self.epoch = state, probe_at, self.epoch + 1


class RateWindow:
    """A sliding window, so that no span of `per` seconds ever holds more than `calls` starts."""

    __slots__ = ("_expiries", "_policy", "free_at")

    def __init__(self, policy: RateLimit) -> None:
        self._policy = policy
        self._expiries: deque[float] = deque()
        self.free_at = -inf

    def take(self, now: float) -> None:
        expiries = self._expiries
        while expiries and expiries[0] <= now:
            expiries.popleft()
        expiries.append(now + self._policy.per)
        if len(expiries) >= self._policy.calls:
            self.free_at = expiries[0]


class RestartBudget:
    """When a stateful node may next build an instance."""

    __slots__ = ("_counts_calls", "_crashes", "_limit", "has_instance", "is_spent", "policy", "ready_at")

    def __init__(self, policy: RestartPolicy) -> None:
        self._counts_calls = policy.max_restarts is not None
        self._limit = MAX_FAILED_STARTS if policy.max_restarts is None else policy.max_restarts
        self.policy = replace(policy, max_restarts=self._limit)
        self.has_instance = False
        self.reset()

    def reset(self) -> None:
        self._crashes: list[float] = []
        self.ready_at = -inf
        """No new instance is built before this."""
        self.is_spent = False
        """Whether tasks are refused until then, and not kept waiting."""

    def crashed(self, now: float, *, in_call: bool = False) -> None:
        """An instance failed to start or, with `in_call`, failed on a task."""
        if in_call and not self._counts_calls:
            self.is_spent, self.ready_at = False, now + self.policy.interval(1)
            return
        self._crashes = [*(when for when in self._crashes if when > now - self.policy.within), now]
        self.is_spent = len(self._crashes) > self._limit
        backoff = now + self.policy.interval(len(self._crashes))
        self.ready_at = self._crashes[0] + self.policy.within if self.is_spent else backoff

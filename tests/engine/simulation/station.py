"""One node: the real admission machine, driven as its actor drives it, beside books that are kept apart from it."""

from collections import Counter
from math import inf

from actorgraph.engine.admission import Admission, CircuitMoved, Retry, Settle, Start
from actorgraph.errors import CircuitOpenError, MailboxFullError, NodeHungError, RestartLimitError


class Breaker:
    """What the circuit should be doing. `counted` holds the tasks whose results still matter to it."""

    def __init__(self, policy):
        self.policy = policy
        self.shut_until(-inf)

    def shut_until(self, when):
        self.until, self.counted, self.failures = when, set(), 0

    def admit(self, task, now):
        assert now >= self.until, "a task got through an open circuit"
        if self.until > -inf:
            self.shut_until(now + self.policy.probe_timeout)
        self.counted.add(task)

    def ended(self, task, verdict, now):
        """Returns True if it should open, False if it should close, and otherwise None."""
        if task not in self.counted:
            return None
        self.counted.remove(task)
        is_probe = self.until > -inf
        self.failures = {"failed": self.failures + 1, "succeeded": 0}.get(verdict, self.failures)
        if verdict == "failed" and (is_probe or self.failures >= self.policy.failure_threshold):
            self.shut_until(now + self.policy.reset_after)
            return True
        if is_probe:
            self.shut_until(-inf if verdict == "succeeded" else now)
        return False if is_probe and verdict == "succeeded" else None


class Station:
    def __init__(self, world, node):
        self.world, self.policy = world, node.policy
        self.is_stateful = node.policy.restart_policy is not None
        self.machine = Admission(node.name, node.policy, self.is_stateful)
        self.slots = node.policy.max_concurrency or (1 if self.is_stateful else inf)
        self.breaker = node.policy.circuit_breaker and Breaker(node.policy.circuit_breaker)
        self.waiting, self.running, self.starts, self.crashes = {}, {}, [], []
        self.alarm, self.down_until, self.builder = inf, -inf, None
        self.overtaken = Counter()

    def submit(self, task):
        self.waiting[task] = None
        self.obey(self.machine.submit(task, self.world.now), arrival=task)

    def succeed(self, task):
        if task is self.builder:
            self.instance_ready()
        self.leave(task, "succeeded", self.machine.succeeded)

    def fail(self, task, *, hangs=False):
        random, now, retry = self.world.random, self.world.now, next(iter(self.policy.retry_policy), None)
        self.machine.abandoned += hangs
        if self.is_stateful and (hangs or task is self.builder or random.random() < 0.5):
            self.crash_instance()
        retry, least = retry if random.random() < 0.9 else None, random.choice((0, 0, 0, 2))
        orders = self.machine.failed(task, OSError(), now, retry, random.random(), least)
        if retry and task.starts < retry.max_attempts:
            full = min(retry.max_interval, retry.initial_interval * retry.backoff_factor ** (task.starts - 1))
            assert type(orders[0]) is Retry, "an attempt was not given"
            assert max(full / 2 if retry.jitter else full, least) <= orders[0].delay <= max(full, least), "a wrong wait"
            task.not_before, self.waiting[task] = now + orders[0].delay, self.running.pop(task)
            self.obey(orders[1:])
        else:
            self.leave(task, "failed", lambda *_: orders)

    def withdraw(self, task):
        if task is self.builder:
            self.drop_instance()
        self.leave(task, "withdrawn", self.machine.withdraw)

    def leave(self, task, verdict, call):
        del (self.running if task in self.running else self.waiting)[task]
        moved = self.breaker and self.breaker.ended(task, verdict, self.world.now)
        orders = call(task, self.world.now)
        if moved is not None:
            assert orders.pop(0) == CircuitMoved(task, moved), "the circuit did not move"
        if verdict != "withdrawn":
            outcome = orders.pop(0)
            assert type(outcome) is Settle and outcome.ticket is task, "a task has no outcome"
            assert (outcome.error is None) == (verdict == "succeeded"), "a wrong outcome"
            task.run.settled(task, outcome.error)
        self.obey(orders)

    def instance_ready(self):
        self.builder, self.machine.is_starting, self.machine.restarts.has_instance = None, False, True
        self.advance()

    def drop_instance(self):
        self.builder, self.machine.is_starting, self.machine.restarts.has_instance = None, False, False

    def crash_instance(self):
        now, policy = self.world.now, self.policy.restart_policy
        self.drop_instance()
        self.machine.restarts.crashed(now)
        self.crashes = [when for when in self.crashes if when + policy.within > now] + [now]
        is_spent = len(self.crashes) > policy.max_restarts
        self.down_until = self.crashes[0] + policy.within if is_spent else now + policy.interval(len(self.crashes))

    def kill(self):
        self.machine.forget_tickets()
        self.machine.running.update(self.running)
        self.overtaken.clear()
        self.obey(self.machine.readmit(list(self.waiting), self.world.now))

    def operate(self, *, paused, held_open=None):
        self.machine.paused = paused
        if self.breaker and held_open is not None:
            self.machine.circuit.hold_open() if held_open else self.machine.circuit.reset()
            self.breaker.shut_until(inf if held_open else -inf)
        self.advance()

    def advance(self):
        self.obey(self.machine.advance(self.world.now))

    def obey(self, orders, arrival=None):
        for order in orders:
            task = order.ticket
            assert type(order) in (Start, Settle), f"an unexpected {type(order).__name__}"
            assert task in self.waiting, "an order for a task that is not waiting"
            del self.waiting[task]
            self.start(task) if type(order) is Start else self.refuse(task, order.error, task is arrival)
        self.alarm = self.machine.wake_at(self.world.now)
        assert self.alarm > self.world.now, "the alarm would spin"

    def obstacle(self, task, now):
        rate = self.policy.rate_limit
        return (
            (self.machine.paused and "paused")
            or (now < task.not_before and "backing off")
            or (self.breaker and not task.is_admitted and now < self.breaker.until and "behind an open circuit")
            or ((self.builder or now < self.down_until) and "without an instance")
            or (len(self.running) >= self.slots and "out of slots")
            or (
                rate
                and len(self.starts) >= rate.calls
                and self.starts[-rate.calls] + rate.per > now
                and "over the rate"
            )
        )

    def start(self, task):
        now = self.world.now
        assert not (obstacle := self.obstacle(task, now)), f"a task started while {obstacle}"
        assert self.machine.abandoned < self.policy.max_abandoned, "a task started on a hung node"
        if self.breaker and not task.is_admitted:
            self.breaker.admit(task, now)
        if not task.is_admitted:
            self.take_turn(task.owner)
        if self.is_stateful and not self.machine.restarts.has_instance:
            self.builder = task
        task.starts, task.is_admitted, self.running[task] = task.starts + 1, True, None
        self.starts.append(now)
        self.world.seen["starts"] += 1

    def take_turn(self, owner):
        others = {task.owner for task in self.waiting if not task.is_admitted} - {owner}
        self.overtaken = Counter({pair: n for pair, n in self.overtaken.items() if pair[0] in others})
        self.overtaken.update((other, owner) for other in others)
        assert all(n < 2 for n in self.overtaken.values()), "a run was served twice while another waited"

    def refuse(self, task, error, is_arriving):
        now, policy = self.world.now, self.policy
        owners = {each.owner for each in self.waiting}
        is_known = any(each.owner == task.owner for each in self.running)
        reasons = {
            CircuitOpenError: self.breaker and now < self.breaker.until and self.breaker.policy.when_open == "fail",
            MailboxFullError: is_arriving and len(owners - {task.owner}) >= policy.mailbox_size and not is_known,
            NodeHungError: self.machine.abandoned >= policy.max_abandoned,
            RestartLimitError: now < self.down_until and len(self.crashes) > policy.restart_policy.max_restarts,
        }
        assert reasons[type(error)], f"{type(error).__name__} without cause"
        if not is_arriving:  # A refusal is a turn too.
            self.overtaken = Counter({pair: n for pair, n in self.overtaken.items() if pair[0] != task.owner})
        if self.breaker:
            self.breaker.ended(task, "withdrawn", now)
        self.world.seen[type(error).__name__] += 1
        task.run.settled(task, error)

    def check(self):
        machine, now = self.machine, self.world.now
        assert machine.running.keys() == self.running.keys(), "a slot was lost or leaked"
        assert machine.waiting == len(self.waiting), "a waiting task was lost or leaked"
        if self.waiting:
            queued = [*machine.sleeping, *machine.retries, *(each for line in machine.lines.values() for each in line)]
            assert len(queued) == len(self.waiting) and self.waiting.keys() == set(queued), "the queues are wrong"
            assert self.alarm <= now or all(self.obstacle(task, now) for task in self.waiting), (
                "a task waits for nothing"
            )
        if self.overtaken:
            owners = {task.owner for task in self.waiting if not task.is_admitted}
            self.overtaken = Counter({pair: n for pair, n in self.overtaken.items() if pair[0] in owners})

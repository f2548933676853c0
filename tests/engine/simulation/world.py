"""Runs the pure machines through random events, then heals every fault and requires each run to finish.

python -m tests.engine.simulation.world SEEDS [FIRST]
"""

import sys
from collections import Counter
from math import inf
from random import Random
from typing import Any

from actorgraph import START
from actorgraph.engine.admission import Ticket
from actorgraph.engine.barrier import Done, Frame, merge, name_of_target, route
from actorgraph.state.results import Result
from tests.engine.simulation.graphs import ROOT, SCHEMA, random_version
from tests.engine.simulation.station import Station

EVENTS = 60
HEALING_EVENTS = 5000


class Task(Ticket, eq=False):
    run: Any = None
    name: str = ""
    index: int = 0
    station: Any = None
    result: Any = None
    starts: int = 0
    not_before: float = 0.0
    is_admitted: bool = False
    is_open: bool = True


class Run:
    routed = layouts = None

    def __init__(self, world, number):
        self.world, self.number, self.version = world, number, world.version
        self.log, self.met, self.tasks = [], {}, []
        self.frame = self.routed_from(Frame({"log": []}, {"log": []}, (), -1), [Done(START, Result())])
        assert self.frame.next == (ROOT,)
        self.is_going = False

    def consult(self, task, router, state):
        return router.fn(state)

    def resume(self):
        """Submit the step's unfinished tasks. Finished ones are remembered, as a store remembers them."""
        self.is_going, old = True, self.tasks
        self.tasks = [
            Task(owner=self.number, run=self, name=name_of_target(t), index=i) for i, t in enumerate(self.frame.next)
        ]
        for task, before in zip(self.tasks, old, strict=False):
            task.result, task.is_open = before.result, before.result is None
            task.attempts = task.starts = before.starts if before.is_open else 0
        for task in self.tasks:
            if task.is_open and self.is_going:
                task.station = self.world.station(self.version.topology.nodes[task.name])
                task.station.submit(task)

    def settled(self, task, error):
        assert task.is_open, "a task has two outcomes"
        task.is_open, fallback = False, task.station.policy.fallback
        if error is None:
            task.result = Result(({"log": [f"{self.frame.step}.{task.index}"]},))
        elif fallback:
            task.result = Result(goto=(fallback,), follow_edges=False)

    def stop(self):
        self.is_going = False
        for task in self.tasks:
            if task.is_open and task.station:
                task.is_open = False
                task.station.withdraw(task)

    def react(self):
        """Take the supervisor's turn."""
        if any(not task.is_open and task.result is None for task in self.tasks):
            self.stop()
        elif not any(task.is_open for task in self.tasks):
            self.pass_barrier()

    def pass_barrier(self):
        before, done, ran_on = self.frame, self.tasks, self.version
        expected = self.world.version.expected(ran_on, self.log, done, before.held, self.met)
        arrivals = {join: set(sources) for join, sources in before.arrivals.items()}
        self.frame, self.version, self.tasks = self.routed_from(before, done), self.world.version, []
        assert (before.values["log"], before.arrivals) == (self.log, arrivals), "a committed frame was changed"
        self.log = self.log + [f"{before.step}.{task.index}" for task in done if task.result.writes]
        assert self.frame.values["log"] == self.log, "writes were lost, repeated or out of order"
        assert (self.frame.next, self.frame.held) == expected, "the wrong tasks come next"
        assert self.frame.next or not self.frame.held, "a held node was dropped"
        self.world.seen.update(barriers=1, holds=bool(self.frame.held))
        self.is_going = False
        if self.frame.next:
            self.resume()

    def routed_from(self, frame, done):
        routing = route(
            self.world.version.topology, self.version.topology, frame, done, merge(SCHEMA, frame, done), self
        )
        try:
            next(routing)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("no router is async")


class World:
    """Each event is a method. It does nothing if nothing is in a state for it."""

    def __init__(self, seed, seen):
        self.random, self.seen, self.now = Random(seed), seen, 0.0
        self.version = random_version(self.random)
        self.stations = {}
        self.runs = [Run(self, number) for number in range(self.random.randint(2, 4))]

    def station(self, node):
        if node.call not in self.stations:
            self.stations[node.call] = Station(self, node)
        return self.stations[node.call]

    def pick(self, things):
        return things[int(self.random.random() * len(things))] if things else None

    def any_attempt(self):
        return self.pick([task for station in self.stations.values() for task in station.running])

    def any_station(self):
        return self.pick(list(self.stations.values()))

    def resume(self):
        if run := self.pick([run for run in self.runs if run.frame.next and not run.is_going]):
            run.resume()

    def react(self):
        for run in self.runs:
            if run.is_going:
                run.react()

    def succeed(self):
        if task := self.any_attempt():
            task.station.succeed(task)

    def fail(self):
        if task := self.any_attempt():
            task.station.fail(task)

    def time_out(self):
        if task := self.any_attempt():
            task.station.fail(task, hangs=True)

    def come_back(self):
        if (station := self.any_station()) and station.machine.abandoned:
            station.machine.abandoned -= 1

    def build(self):
        if (station := self.any_station()) and station.builder:
            station.instance_ready()

    def tick(self):
        """Alarms ring in an event of their own, so they may be late."""
        self.now += self.pick((0.25, 0.5, 1, 3))

    def ring(self):
        for station in self.stations.values():
            if station.alarm <= self.now:
                station.advance()

    def cancel(self):
        if run := self.pick([run for run in self.runs if run.is_going]):
            run.stop()

    def kill_actor(self):
        if station := self.any_station():
            station.kill()

    def kill_process(self):
        self.stations = {}
        for run in self.runs:
            run.is_going = False

    def operate(self):
        if station := self.any_station():
            station.operate(paused=self.random.random() < 0.3, held_open=self.pick((None, True, False)))

    def edit(self):
        self.version = self.version.edited(self.random)

    def happen(self, event):
        event(self)
        self.seen["events"] += 1
        for station in self.stations.values():
            station.check()

    def heal(self):
        for station in self.stations.values():
            station.machine.abandoned = 0
            is_held = station.breaker and station.breaker.until == inf
            if is_held or station.machine.paused:
                station.operate(paused=False, held_open=False if is_held else None)
        for _ in range(HEALING_EVENTS):
            if not any(run.frame.next for run in self.runs):
                assert not any(station.running or station.waiting for station in self.stations.values())
                return
            self.happen(World.carry_on)
        raise AssertionError("the runs never finished")

    def carry_on(self):
        if task := self.any_attempt():
            task.station.succeed(task)
        elif alarms := [station.alarm for station in self.stations.values() if station.alarm < inf]:
            self.now = max(self.now, min(alarms))
            self.ring()
        else:
            assert not any(station.waiting for station in self.stations.values()), "a task is stuck"
            self.now += 0.5
            self.resume()
        self.react()


WEIGHTS = {
    World.resume: 14,
    World.react: 16,
    World.succeed: 18,
    World.fail: 14,
    World.time_out: 3,
    World.come_back: 3,
    World.build: 3,
    World.tick: 9,
    World.ring: 7,
    World.cancel: 3,
    World.kill_actor: 3,
    World.kill_process: 1,
    World.operate: 2,
    World.edit: 2,
}


def simulate(seeds):
    """Returns counts of what happened."""
    seen = Counter()
    for seed in seeds:
        try:
            world = World(seed, seen)
            for event in world.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=EVENTS):
                world.happen(event)
            world.heal()
        except Exception as error:
            error.add_note(f"Seed {seed}. Repeat it with: python -m tests.engine.simulation.world 1 {seed}")
            raise
    return seen


if __name__ == "__main__":
    first = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    print(dict(simulate(range(first, first + int(sys.argv[1])))))

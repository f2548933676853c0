import asyncio
import gc
import itertools
from functools import partial

import pytest

from actorgraph import NodeTimeoutError, RestartLimitError, RestartPolicy, RunCancelledError
from actorgraph.testing import FakeClock, hang_node
from tests.supervision.kit import AT_ONCE, PATIENCE, Gate, fanned, lone, until, until_waiting

CRASH = {"n": -1}


class Plain:
    def __init__(self, diary, numbers, bad_starts=0):
        self.diary, self.number, self.bad_starts = diary, next(numbers), bad_starts

    def on_start(self):
        if self.number <= self.bad_starts:
            raise ConnectionError
        self.diary.append(f"start {self.number}")

    def on_stop(self):
        self.diary.append(f"stop {self.number}")

    def __call__(self, state):
        if state.get("n") == -1:
            raise ValueError
        return {"log": [self.number]}


class Async(Plain):
    async def on_start(self):
        await asyncio.sleep(0)
        super().on_start()

    async def on_stop(self):
        await asyncio.sleep(0)
        super().on_stop()

    async def __call__(self, state):
        await asyncio.sleep(0)
        return super().__call__(state)


@pytest.fixture
def diary():
    return []


@pytest.fixture(params=[Plain, Async])
def client(request, diary):
    return partial(request.param, diary, itertools.count(1))


def crash(graph):
    with pytest.raises(ValueError, match="'work' failed"):
        graph.invoke(CRASH)


def test_one_instance_starts_on_first_use_and_stops_on_close(client, diary):
    with fanned(client, max_concurrency=8).compile() as graph:
        assert diary == []
        assert graph.invoke({"n": 20})["log"] == [1] * 20
        assert asyncio.run(graph.ainvoke({}))["log"] == [1]
    assert diary == ["start 1", "stop 1"]


@pytest.mark.parametrize(("policy", "most"), [({}, 1), ({"max_concurrency": 3}, 3)])
def test_it_takes_one_task_at_a_time_unless_told_otherwise(policy, most):
    gate = Gate()

    class Node:
        def __call__(self, state):
            return gate(state)

    graph = fanned(Node, **policy).compile()
    run = graph.start({"n": 5})
    gate.until_seen(most)
    until_waiting(graph, 5 - most)
    gate.let()
    run.result(PATIENCE)
    assert gate.most == most


def test_a_crash_builds_a_new_instance_after_a_backoff_and_keeps_the_mailbox(client, diary):
    clock = FakeClock()
    graph = lone(client, restart_policy=RestartPolicy(initial_interval=2)).compile(clock=clock)
    crash(graph)
    runs = [graph.start({}) for _ in range(3)]
    until_waiting(graph, 3)
    assert clock.advance_to_next() == 2
    assert [run.result(PATIENCE)["log"] for run in runs] == [[2]] * 3
    until(lambda: sorted(diary) == ["start 1", "start 2", "stop 1"])


def test_a_spent_budget_escalates_until_the_window_passes_or_an_operator_steps_in(client):
    clock = FakeClock()
    policy = RestartPolicy(max_restarts=1, within=60, initial_interval=0)
    graph = lone(client, restart_policy=policy).compile(clock=clock)
    for mend in (lambda: graph.restart_node("work"), lambda: clock.advance(60)):
        crash(graph)
        crash(graph)
        with pytest.raises(RestartLimitError, match="'work'"):
            graph.invoke({})
        mend()
        graph.invoke({})


def test_an_error_outside_restart_on_keeps_the_instance(client):
    graph = lone(client, restart_policy=RestartPolicy(restart_on=ConnectionError)).compile()
    crash(graph)
    assert graph.invoke({})["log"] == [1]


def test_a_failed_start_is_a_crash_and_is_not_stopped(client, diary):
    graph = lone(partial(client, bad_starts=2), retry_policy=AT_ONCE).compile(clock=FakeClock(skip_waits=True))
    assert graph.invoke({})["log"] == [3]
    graph.close()
    assert diary == ["start 3", "stop 3"]


def test_an_instance_that_hung_is_replaced_and_stops_only_once_its_call_returns(diary):
    clock, policy = FakeClock(), RestartPolicy(initial_interval=0)
    graph = lone(partial(Plain, diary, itertools.count(1)), timeout=1, restart_policy=policy).compile(clock=clock)
    graph.invoke({})
    with hang_node(graph, "work") as hang:
        run = graph.start({})
        hang.wait()
        clock.advance_to_next()
        with pytest.raises(NodeTimeoutError):
            run.result(PATIENCE)
        assert graph.invoke({})["log"] == [2]
        assert "stop 1" not in diary
    until(lambda: "stop 1" in diary)


def test_cancelling_the_task_that_builds_the_instance_lets_the_next_build_it(client):
    graph = lone(client).compile()
    with hang_node(graph, "work") as hang:
        first = graph.start({})
        hang.wait()
        second = graph.start({})
        until_waiting(graph, 1)
        first.cancel()
        with pytest.raises(RunCancelledError):
            first.result(PATIENCE)
        assert second.result(PATIENCE)["log"] == [1]


def test_restarting_replacing_and_dropping_each_stop_the_instance(client, diary):
    graph = lone(client).compile()
    graph.invoke({})
    graph.restart_node("work")
    assert graph.invoke({})["log"] == [2]
    graph.replace_node("work", client)
    assert graph.invoke({})["log"] == [3]
    del graph
    gc.collect()
    until(lambda: {"stop 1", "stop 2", "stop 3"} <= set(diary))


def test_a_failing_on_stop_hurts_nobody():
    class Node:
        def __call__(self, state):
            return {"log": ["work"]}

        def on_stop(self):
            raise SystemExit

    graph = lone(Node).compile()
    graph.invoke({})
    graph.restart_node("work")
    assert graph.invoke({})["log"] == ["work"]
    assert graph.close() == []


@pytest.mark.parametrize("policy", [None, RestartPolicy(within=600)])
def test_bad_requests_do_not_take_the_node_down_by_default(client, policy):
    clock = FakeClock(skip_waits=True)
    graph, began = lone(client, restart_policy=policy).compile(clock=clock), clock.now()
    for _ in range(20):
        crash(graph)
    assert graph.invoke({})["log"] == [21]
    assert clock.now() - began == pytest.approx(20 * 0.1)


def test_a_node_that_cannot_start_escalates_by_default(client):
    graph = lone(partial(client, bad_starts=99)).compile(clock=FakeClock(skip_waits=True))
    for _ in range(6):
        with pytest.raises(ConnectionError):
            graph.invoke({})
    with pytest.raises(RestartLimitError, match="more than 5 times"):
        graph.invoke({})

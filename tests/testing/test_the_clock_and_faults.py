import time

import pytest

from actorgraph import GraphConfigError, RetryPolicy
from actorgraph.testing import FakeClock, InjectedError, fail_node, hang_node
from tests.supervision.kit import PATIENCE, lone, says


def test_timers_fire_in_order_each_at_its_own_time():
    clock, fired = FakeClock(), []
    for when in (3, 1, 9):
        clock.call_at(when, lambda: fired.append(clock.now()))
    clock.call_at(1, lambda: clock.call_at(2, lambda: fired.append(clock.now())))
    clock.call_at(4, lambda: fired.append("cancelled")).cancel()
    clock.advance(5)
    assert (fired, clock.now(), clock.timers) == ([1, 2, 3], 5, [4])


def test_waiting_for_a_timer_that_never_comes_says_so():
    with pytest.raises(TimeoutError, match="0 of 1 timers"):
        FakeClock().wait_for_timer(timeout=0)


def test_skipping_waits_does_not_time_out_a_healthy_call():
    clock = FakeClock(skip_waits=True, patience=PATIENCE)
    policy = RetryPolicy(initial_interval=100, jitter=False)
    graph = lone(lambda state: time.sleep(0.05) or {"n": 1}, timeout=1, retry_policy=policy).compile(clock=clock)
    fail_node(graph, "work")
    assert (graph.invoke({})["n"], clock.now()) == (1, 100)


def test_a_fault_strikes_the_calls_that_it_was_asked_to():
    graph = lone(says("work"), fallback="spare").compile()
    fault = fail_node(graph, "work", times=2, after=1)
    assert [graph.invoke({})["log"][0] for _ in range(4)] == ["work", "spare", "spare", "work"]
    assert (fault.calls, fault.strikes) == (4, 2)


def test_leaving_the_block_heals_a_fault():
    graph = lone(says("work")).compile()
    with fail_node(graph, "work", times=None), pytest.raises(InjectedError):
        graph.invoke({})
    with hang_node(graph, "work") as hang:
        run = graph.start({})
        hang.wait()
    assert run.result(PATIENCE)["log"] == ["work"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph: fail_node(graph, "wrok"), "Did you mean 'work'"),
        (lambda graph: fail_node(graph, "work", "boom"), "must be an exception"),
        (lambda graph: fail_node(graph, "work", None), "must be an exception"),
        (lambda graph: hang_node(graph, "work", times=0), "times=0"),
        (lambda graph: FakeClock().advance(-1), "seconds=-1"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(GraphConfigError, match=message):
        mistake(lone(says("work")).compile())

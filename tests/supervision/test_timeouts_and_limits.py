import asyncio
import queue
import threading
from datetime import timedelta

import pytest

from actorgraph import (
    START,
    DeadlockError,
    GraphConfigError,
    InMemorySaver,
    MailboxFullError,
    NodeHungError,
    NodeTimeoutError,
    RateLimit,
    RetryPolicy,
    RunTimeoutError,
    StateGraph,
    TimeoutPolicy,
)
from actorgraph.testing import FakeClock, fail_node, hang_node
from tests.supervision.kit import (
    AT_ONCE,
    PATIENCE,
    Gate,
    State,
    admission,
    asays,
    fanned,
    lone,
    says,
    thread,
    until,
    until_idle,
    until_waiting,
)


def test_the_late_result_of_a_plain_function_is_dropped():
    clock, may_return = FakeClock(), threading.Event()

    def work(state, runtime):
        if runtime.attempt == 1:
            may_return.wait(PATIENCE)
        return {"log": [runtime.attempt]}

    graph = lone(work, timeout=2, retry_policy=RetryPolicy(jitter=False)).compile(clock=clock)
    run = graph.start({})
    assert clock.advance_to_next() == 2
    assert clock.wait_for_timer() == 0.5
    assert admission(graph).abandoned == 1
    may_return.set()
    until(lambda: admission(graph).abandoned == 0)
    clock.advance(0.5)
    assert run.result(PATIENCE)["log"] == [2]


def test_heartbeats_put_off_the_idle_timeout_but_not_the_run_timeout():
    for beats, kind, elapsed in ((2, "idle", 7), (4, "run", 9)):
        clock, orders = FakeClock(), queue.Queue()

        def work(state, runtime, orders=orders):
            while orders.get(timeout=PATIENCE):
                runtime.heartbeat()
                orders.task_done()

        run = lone(work, timeout=TimeoutPolicy(run_timeout=9, idle_timeout=3)).compile(clock=clock).start({})
        for _ in range(beats):
            clock.wait_for_timer()
            clock.advance(2)
            orders.put(True)
            orders.join()
        clock.advance(10)
        with pytest.raises(NodeTimeoutError) as raised:
            run.result(PATIENCE)
        orders.put(False)
        assert (raised.value.kind, raised.value.elapsed) == (kind, elapsed)


def test_abandoned_threads_are_capped():
    clock = FakeClock()
    graph = lone(says("work"), timeout=1, max_abandoned=2, retry_policy=AT_ONCE).compile(clock=clock)
    with hang_node(graph, "work", times=None) as hang:
        run = graph.start({})
        for strikes in (1, 2):
            hang.wait(strikes)
            clock.advance_to_next()
        with pytest.raises(NodeHungError, match="2 abandoned"):
            run.result(PATIENCE)
    until(lambda: admission(graph).abandoned == 0)
    assert graph.invoke({})["log"] == ["work"]


def test_an_async_node_that_swallows_its_cancellation_still_times_out():
    async def main():
        release = asyncio.Event()

        async def stubborn(state):
            while not release.is_set():
                try:
                    await release.wait()
                except asyncio.CancelledError:
                    continue

        with pytest.raises(NodeTimeoutError):
            await lone(stubborn, timeout=0.01).compile().ainvoke({})
        release.set()
        assert asyncio.current_task().cancelling() == 0

    asyncio.run(main())


@pytest.mark.parametrize("node", [says, asays])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_deadline_ends_a_hung_run_and_leaves_its_thread_resumable(node, is_async):
    clock = FakeClock()
    graph = lone(node("work")).compile(InMemorySaver(), clock=clock)
    with hang_node(graph, "work") as hang:
        threading.Thread(target=lambda: (hang.wait(), clock.advance(5))).start()
        with pytest.raises(RunTimeoutError, match="5 s"):
            asyncio.run(graph.ainvoke({}, thread(), deadline=5)) if is_async else graph.invoke({}, thread(), deadline=5)
        assert graph.invoke(None, thread())["log"] == ["work"]


def test_a_deadline_covers_waits_and_beats_the_fallback():
    clock = FakeClock()
    graph = lone(says("work"), retry_policy=RetryPolicy(initial_interval=60), fallback="spare").compile(clock=clock)
    fail_node(graph, "work")
    run = graph.start({}, deadline=5)
    clock.wait_for_timer(2)
    clock.advance(5)
    with pytest.raises(RunTimeoutError):
        run.result(PATIENCE)
    until_idle(graph)
    until(lambda: not clock.timers)


def test_max_concurrency_spans_runs_and_copies():
    gate = Gate()
    graph = fanned(gate, max_concurrency=3).compile()
    runs = [graph.with_config(recursion_limit=9).start({"n": 4}) for _ in range(5)]
    until_waiting(graph, 17)
    gate.until_seen(3)
    gate.let()
    assert [run.result(PATIENCE)["log"] for run in runs] == [[0, 1, 2, 3]] * 5
    assert gate.most == 3


def test_a_wide_run_does_not_keep_a_narrow_one_waiting():
    gate = Gate()
    graph = fanned(gate, max_concurrency=1).compile()
    wide = graph.start({"n": 50})
    until_waiting(graph, 49)
    narrow = graph.start({"n": 1})
    until_waiting(graph, 50)
    gate.let(3)
    assert narrow.result(PATIENCE)["log"] == [0]
    gate.let()
    assert wide.result(PATIENCE)["log"] == list(range(50))


def test_a_slow_node_does_not_starve_another():
    gate = Gate()
    graph = fanned(gate).add_node("quick", says("quick"), timeout=PATIENCE).compile(allow_unreachable=True)
    slow = graph.start({"n": 100})
    gate.until_seen(100)
    assert graph.invoke({}, start_at="quick")["log"] == ["quick"]
    gate.let()
    slow.result(PATIENCE)


def test_a_fan_out_wider_than_the_mailbox_completes():
    graph = fanned(lambda state: {"log": [state["n"]]}, max_concurrency=2, mailbox_size=1).compile()
    assert graph.invoke({"n": 200})["log"] == list(range(200))


def test_overload_is_refused_by_name_and_what_was_accepted_finishes():
    gate = Gate()
    graph = lone(gate, max_concurrency=1, mailbox_size=2).compile()
    runs = [graph.start({"n": n}) for n in range(3)]
    until_waiting(graph, 2)
    with pytest.raises(MailboxFullError, match="'work'"):
        graph.invoke({})
    gate.let()
    assert [run.result(PATIENCE)["log"] for run in runs] == [[0], [1], [2]]


def test_time_in_the_mailbox_is_no_part_of_a_timeout():
    clock = FakeClock()
    graph = lone(says("work"), timeout=1, rate_limit=RateLimit(1, per=60)).compile(clock=clock)
    graph.invoke({})
    run = graph.start({})
    assert clock.advance_to_next() == 60
    assert run.result(PATIENCE)["log"] == ["work"]


def test_retries_count_against_the_rate_limit():
    clock = FakeClock(skip_waits=True)
    graph = lone(says("work"), retry_policy=AT_ONCE, rate_limit=RateLimit(1, per=4)).compile(clock=clock)
    fail_node(graph, "work", times=2)
    graph.invoke({})
    assert clock.now() == 8


@pytest.mark.parametrize(("slots", "is_enough"), [(3, True), (2, False)])
def test_a_call_that_needs_its_own_ancestors_slot_raises(slots, is_enough):
    def work(state):
        return {"log": graph.invoke({"n": state["n"] - 1})["log"] if state["n"] else ["bottom"]}

    graph = lone(work, max_concurrency=slots).compile()
    if is_enough:
        assert graph.invoke({"n": 2})["log"] == ["bottom"]
    else:
        with pytest.raises(DeadlockError, match="'work'"):
            graph.invoke({"n": 2})
    until_idle(graph)


def test_a_subgraphs_timeout_cancels_the_nodes_inside_it():
    clock = FakeClock()
    child = lone(asays("work"), max_concurrency=1).compile()
    parent = StateGraph(State).add_node("child", child, timeout=3).add_edge(START, "child").compile(clock=clock)
    with hang_node(child, "work") as hang:
        run = parent.start({})
        hang.wait()
        clock.advance_to_next()
        with pytest.raises(NodeTimeoutError, match="'child'"):
            run.result(PATIENCE)
        assert parent.invoke({})["log"] == ["work"]


def test_a_timeout_fires_whatever_the_rounding():
    clock = FakeClock()
    clock.advance(0.7)
    graph = lone(says("work"), timeout=0.1).compile(clock=clock)
    with hang_node(graph, "work"):
        run = graph.start({})
        clock.advance_to_next()
        with pytest.raises(NodeTimeoutError):
            run.result(PATIENCE)


@pytest.mark.parametrize("seconds", [0, -1])
def test_a_timeout_of_no_time_is_refused_as_a_timedelta_too(seconds):
    with pytest.raises(GraphConfigError, match="above 0"):
        lone(lambda state: None, timeout=timedelta(seconds=seconds))

import asyncio
import gc
import threading
import weakref

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from actorgraph import (
    START,
    CircuitBreaker,
    InMemorySaver,
    NodeTimeoutError,
    RateLimit,
    RetryPolicy,
    StateGraph,
    ToolNode,
    get_stream_writer,
    interrupt,
)
from actorgraph.testing import FakeClock, FaultySaver
from tests.observing.staging import Crashing, broken, eventually, idle, line_of, saying, single, thread


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def stuck(release):
    def stuck(state):
        release.wait()

    return stuck


def test_a_plain_node_is_found_at_its_own_line_and_not_a_librarys(stuck):
    clock = FakeClock()
    graph = single(stuck, clock=clock)
    run = graph.start({})
    saying(graph, run.id, line_of(stuck, 1))
    assert graph.health().status == "ok"
    clock.advance(90)
    where = f"has run for 90 s, at {line_of(stuck, 1)}"
    assert graph.why(run.id) == f"Run {run.id} waits at step 1 for 'work': it {where}, and has no timeout."
    health = graph.health()
    assert (health.status, health.problems) == ("degraded", [f"Node 'work': a call {where}."])
    assert (health.nodes["work"].running, health.nodes["work"].stack[0].function) == (1, "stuck")
    assert (health.runs[0].waits_for, health.runs[0].nodes, health.runs[0].seconds) == ("running", ["work"], 90)


def test_an_async_node_is_found_down_its_chain_of_awaits():
    async def fetch():
        await asyncio.Event().wait()

    async def node(state):
        await fetch()

    graph = single(node, clock=FakeClock(), timeout=30)
    run = graph.start({}, thread(42))
    assert saying(graph, 42, line_of(fetch, 1)).endswith("times out in 30 s at most.")
    run.cancel()


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("wrap", [lambda fn: fn, tool(description="Slow.")])
def test_a_slow_tool_is_found(release, wrap, is_async):
    def blocking():
        release.wait()

    async def awaiting():
        await asyncio.Event().wait()

    slow = awaiting if is_async else blocking
    graph = single(ToolNode([wrap(slow)]))
    run = graph.start({"messages": [AIMessage("", tool_calls=[{"name": slow.__name__, "args": {}, "id": "1"}])]})
    assert "'work'" in saying(graph, run.id, line_of(slow, 1))
    run.cancel()


@pytest.mark.parametrize("suspends_first", [False, True])
def test_an_async_node_that_blocks_its_loop_is_found(release, suspends_first):
    async def node(state):
        if suspends_first:
            await asyncio.sleep(0)
        release.wait()

    graph = single(node)
    threading.Thread(target=lambda: asyncio.run(graph.ainvoke({}, thread("t"))), daemon=True).start()
    saying(graph, "t", line_of(node, 3))


def test_a_wait_is_followed_into_a_subgraph(stuck):
    graph = single(single(stuck, "inner", graph_name="child"), "outer")
    graph.start({}, thread("t"))
    sentence = saying(graph, "t", line_of(stuck, 1))
    assert "for 'outer': its subgraph 'child' waits at step 1 for 'inner'" in sentence


def test_a_stuck_router_is_found(release):
    def router(state):
        release.wait()
        return "b"

    builder = StateGraph().add_node("a", idle).add_node("b", idle).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", router, ["b"]).compile()
    threading.Thread(target=graph.invoke, args=({}, thread("t")), daemon=True).start()
    saying(graph, "t", line_of(router, 1))
    assert graph.explain("t").kind == "barrier"


def test_a_retry_says_what_failed_and_when_the_next_is():
    graph = single(broken, clock=FakeClock(), retry_policy=RetryPolicy(initial_interval=12, jitter=False))
    run = graph.start({}, thread("t"))
    assert "the supplier is down" in saying(graph, "t", "attempt 1 failed, and the next is in 12 s")
    run.cancel()


def test_a_waiting_circuit_gives_its_probe_and_its_queue():
    clock = FakeClock()
    graph = single(broken, "search", clock=clock, circuit_breaker=CircuitBreaker(2, 30, when_open="wait"))
    for _ in range(2):
        with pytest.raises(ConnectionError):
            graph.invoke({})
    clock.advance(18)
    runs = [graph.start({}, thread(number)) for number in range(4)]
    eventually(lambda: graph.health().nodes["search"].waiting == 4)
    assert graph.why(0) == (
        "Thread '0' waits at step 1 for 'search': its circuit opened after 2 failures (ConnectionError: the supplier "
        "is down), and the next probe is in 12 s; 3 other runs wait on it."
    )
    for run in runs:
        run.cancel()


def test_a_paused_node_a_rate_limit_and_a_restart_are_named():
    paused, limited = single(idle), single(idle, clock=FakeClock(), rate_limit=RateLimit(1, 20))
    crashed = single(Crashing, clock=FakeClock())
    paused.pause_node("work")
    limited.invoke({})
    with pytest.raises(RuntimeError):
        crashed.invoke({})
    for graph, kind, words in (
        (paused, "paused", "until resume_node() is called"),
        (limited, "rate", "its rate limit of 1 call in 20 s frees a start in 20 s"),
        (crashed, "restart", "it crashed (RuntimeError: bad driver), and restart 1 is in 100 ms"),
    ):
        run = graph.start({})
        saying(graph, run.id, words)
        assert graph.explain(run.id).kind == kind
        run.cancel()


def test_a_queued_task_is_told_what_holds_the_slot(stuck):
    graph = single(stuck, max_concurrency=1)
    graph.start({}, thread("first"))
    saying(graph, "first", line_of(stuck, 1))
    graph.start({}, thread("second"))
    assert line_of(stuck, 1) in saying(graph, "second", "its one slot is taken")


def test_a_call_that_outlives_its_timeout_is_still_found(stuck):
    clock = FakeClock()
    graph = single(stuck, clock=clock, timeout=5)
    run = graph.start({})
    saying(graph, run.id, line_of(stuck, 1))
    clock.wait_for_timer()
    clock.advance(5)
    with pytest.raises(NodeTimeoutError):
        run.result(60)
    assert f"1 abandoned call still running, at {line_of(stuck, 1)}" in graph.why()


def test_a_run_that_queues_for_its_thread_is_told_what_holds_it(stuck):
    graph = single(stuck, saver=InMemorySaver())
    graph.start({}, thread("t"))
    saying(graph, "t", line_of(stuck, 1))
    second = graph.start({}, thread("t"))
    assert line_of(stuck, 1) in saying(graph, second.id, "waits for its turn, behind 1 run")
    assert graph.why("t").endswith("the thread has 1 more run queued.")


def test_a_thread_that_another_graph_runs_is_not_called_crashed(stuck):
    saver = InMemorySaver()
    running = single(stuck, saver=saver)
    running.start({}, thread("t"))
    saying(running, "t", line_of(stuck, 1))
    assert single(stuck, saver=saver).explain("t").kind == "elsewhere"


def test_a_slow_store_is_named():
    saver = FaultySaver(InMemorySaver())
    graph = single(idle, saver=saver)
    with saver.hang_commits():
        run = graph.start({}, thread("t"))
        saying(graph, "t", "for the store: a commit has taken")
        assert graph.health(slow_after=0).store.status == "slow"
    run.result(60)
    assert graph.health(slow_after=0).status == "ok"


def test_a_stream_that_is_not_read_is_named():
    graph = StateGraph().add_sequence([("a", idle), ("b", idle)]).add_edge(START, "a").compile()
    stream = graph.stream({}, thread("t"))
    next(stream)
    assert graph.explain("t").kind == "reader"
    stream.close()


def test_a_writer_that_is_ahead_of_its_reader_is_not_called_hung():
    def chatty(state):
        for number in range(5000):
            get_stream_writer()(number)

    graph = single(chatty)
    stream = graph.stream({}, thread("t"), stream_mode="custom")
    next(stream)
    saying(graph, "t", "for the reader of its stream")
    stream.close()


def test_stored_threads_say_how_they_go_on():
    def review(state):
        return broken(state) if state.get("fail") else {"ok": state.get("ask") and interrupt("the secret plan")}

    graph = single(review, "review", InMemorySaver())
    graph.invoke({}, thread("done"))
    graph.invoke({"ask": True}, thread("approval"))
    graph.invoke({}, thread("gate"), interrupt_before=["review"])
    with pytest.raises(ConnectionError):
        graph.invoke({"fail": True}, thread("failed"))
    for kind, words in {
        "done": "after step 1; new input starts its next turn",
        "approval": "at step 1 for an answer to 'review'; Command(resume=...) gives it",
        "gate": "at a gate at step 1, before 'review'; invoke(None, config) continues it",
        "failed": "at step 1 in 'review' (ConnectionError: the supplier is down)",
        "unknown": "No live run or stored thread has the id 'unknown'",
    }.items():
        assert graph.explain(kind).kind == kind
        assert words in graph.why(kind)
    assert graph.why() == "No run is live.\nThe store has 2 paused threads."


def test_asking_keeps_no_state_alive(release):
    class Client:
        pass

    graph, client = single(lambda state: release.wait() and None), Client()
    run, gone = graph.start({"client": client}), weakref.ref(client)
    saying(graph, run.id, "in <lambda>")
    health = graph.health()
    release.set()
    run.result(60)
    del run, client
    eventually(lambda: gc.collect() >= 0 and gone() is None)
    assert health.live_runs == 1


def test_readers_never_fail_while_runs_and_edits_race_them():
    graph = single(idle, saver=InMemorySaver(), max_concurrency=2, circuit_breaker=CircuitBreaker())
    for round in range(15):
        runs = [graph.start({}, thread(number % 7)) for number in range(20)]
        graph.inject_node(f"extra{round}", idle)
        graph.inject_edge("work", f"extra{round}")
        while not all(run.done() for run in runs):
            assert graph.health().status == "ok"
            assert graph.why(3).endswith(".") and graph.metrics()
        graph.remove_node(f"extra{round}")
    graph.close()
    assert graph.health().status == "closed"

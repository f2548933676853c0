"""Each policy, for plain and async nodes, in every place that a node can run."""

import asyncio

import pytest

from actorgraph import (
    START,
    CachePolicy,
    CircuitBreaker,
    CircuitOpenError,
    NodeCrashedError,
    NodeTimeoutError,
    RateLimit,
    RetryPolicy,
    StateGraph,
)
from actorgraph.testing import FakeClock, InjectedError, crash_node, fail_node, hang_node
from tests.supervision.kit import AT_ONCE, PATIENCE, State, asays, fanned, lone, says, until_idle


def stepped(graph):
    result = graph.step({})
    while not result.is_complete:
        result = graph.step(result)
    return result.state


def streamed(graph):
    chunks = graph.stream({}, stream_mode=["values", "events"])
    return [chunk for mode, chunk in chunks if mode == "values"][-1]


async def astreamed(graph):
    return [chunk async for chunk in graph.astream({}, stream_mode="values")][-1]


def parent_of(graph):
    return StateGraph(State).add_node("child", graph).add_edge(START, "child").compile()


def with_sibling(fn, **policy):
    return lone(fn, **policy).add_node("sibling", lambda state: None).add_edge(START, "sibling")


PLACES = {
    "invoke": (lone, lambda graph: graph.invoke({})),
    "ainvoke": (lone, lambda graph: asyncio.run(graph.ainvoke({}))),
    "start": (lone, lambda graph: graph.start({}).result(PATIENCE)),
    "parallel": (with_sibling, lambda graph: graph.invoke({})),
    "aparallel": (with_sibling, lambda graph: asyncio.run(graph.ainvoke({}))),
    "send": (fanned, lambda graph: graph.invoke({})),
    "subgraph": (lone, lambda graph: parent_of(graph).invoke({})),
    "asubgraph": (lone, lambda graph: asyncio.run(parent_of(graph).ainvoke({}))),
    "stream": (lone, streamed),
    "astream": (lone, lambda graph: asyncio.run(astreamed(graph))),
    "step": (lone, stepped),
}


@pytest.fixture(params=[says, asays])
def node(request):
    return request.param("work")


@pytest.fixture(params=PLACES)
def place(request, node):
    build, run = PLACES[request.param]

    def make(clock=None, **policy):
        graph = build(node, **policy).compile(clock=clock)
        return graph, lambda: run(graph)["log"]

    return make


def test_no_policy_means_one_attempt(place):
    graph, run = place()
    fault = fail_node(graph, "work")
    with pytest.raises(InjectedError) as raised:
        run()
    assert fault.calls == 1
    assert "Node 'work' failed in step 1, after 1 attempt." in raised.value.__notes__


def test_a_retry_backs_off(place):
    clock = FakeClock(skip_waits=True)
    graph, run = place(clock, retry_policy=RetryPolicy(jitter=False))
    fail_node(graph, "work", times=2)
    assert run() == ["work"]
    assert clock.now() == 0.5 + 1.0


def test_a_fallback_follows_spent_attempts(place):
    graph, run = place(retry_policy=AT_ONCE, fallback="spare")
    fault = fail_node(graph, "work", times=None)
    assert run() == ["spare"]
    assert fault.calls == 3


def test_a_handler_comes_before_the_fallback(place):
    def handler(state, error):
        return {"log": [(error.node, type(error.error), error.attempts)]}

    graph, run = place(retry_policy=AT_ONCE, fallback="spare", error_handler=handler)
    fail_node(graph, "work", times=None)
    assert run() == [("work", InjectedError, 3)]


def test_a_hung_call_times_out(place):
    graph, run = place(FakeClock(skip_waits=True, patience=0.01), timeout=5)
    with hang_node(graph, "work"), pytest.raises(NodeTimeoutError) as raised:
        run()
    assert (raised.value.node, raised.value.kind, raised.value.elapsed) == ("work", "run", 5)
    until_idle(graph)


def test_a_circuit_opens_and_a_probe_closes_it(place):
    clock = FakeClock()
    graph, run = place(clock, circuit_breaker=CircuitBreaker(2, reset_after=10))
    fault = fail_node(graph, "work", times=2)
    for error in (InjectedError, InjectedError, CircuitOpenError):
        with pytest.raises(error):
            run()
    assert fault.calls == 2
    clock.advance(10)
    assert run() == run() == ["work"]


def test_system_exit_is_an_error_of_its_own_run(place):
    graph, run = place()
    crash_node(graph, "work")
    with pytest.raises(NodeCrashedError, match="SystemExit"):
        run()
    assert run() == ["work"]


def test_a_stray_cancelled_error_is_a_failure_that_is_retried(place):
    graph, run = place(retry_policy=AT_ONCE)
    fail_node(graph, "work", asyncio.CancelledError, times=2)
    assert run() == ["work"]


def test_a_cache_spares_the_call_until_its_ttl(place):
    clock = FakeClock()
    graph, run = place(clock, cache_policy=CachePolicy(ttl=60))
    fail_node(graph, "work", after=1)
    assert run() == run() == ["work"]
    clock.advance(60)
    with pytest.raises(InjectedError):
        run()


def test_a_rate_limit_spans_runs(place):
    clock = FakeClock(skip_waits=True)
    _, run = place(clock, rate_limit=RateLimit(2, per=10))
    assert [(run(), clock.now())[1] for _ in range(5)] == [0, 0, 10, 10, 20]

import pytest

from actorgraph import (
    START,
    CircuitBreaker,
    CircuitClose,
    CircuitOpen,
    CircuitOpenError,
    GraphConfigError,
    InMemorySaver,
    RunCancelledError,
    interrupt,
)
from actorgraph.testing import FakeClock, InjectedError, fail_node, hang_node
from tests.supervision.kit import AT_ONCE, PATIENCE, Gate, asays, fanned, lone, says, thread, until_waiting


def guarded(threshold=1, when_open="fail", **policy):
    clock, breaker = FakeClock(), CircuitBreaker(threshold, reset_after=10, probe_timeout=5, when_open=when_open)
    return lone(says("work"), circuit_breaker=breaker, **policy).compile(clock=clock), clock


def fail_once(graph):
    with fail_node(graph, "work", times=None), pytest.raises(InjectedError):
        graph.invoke({})


def assert_open(graph):
    with pytest.raises(CircuitOpenError, match="'work'"):
        graph.invoke({})


def probing():
    graph, clock = guarded()
    fail_once(graph)
    clock.advance(10)
    hang = hang_node(graph, "work")
    probe = graph.start({})
    hang.wait()
    return graph, clock, hang, probe


def test_it_counts_consecutive_tasks_and_not_attempts():
    graph, _ = guarded(2, retry_policy=AT_ONCE)
    fail_once(graph)
    graph.invoke({})
    fail_once(graph)
    fail_once(graph)
    assert_open(graph)
    assert_open(graph.with_config(recursion_limit=5))


def test_one_probe_at_a_time():
    graph, _, hang, probe = probing()
    assert_open(graph)
    hang.heal()
    assert probe.result(PATIENCE) == graph.invoke({})


def test_a_hung_probe_gives_way_at_its_deadline():
    graph, clock, hang, _ = probing()
    with hang:
        clock.advance(5)
        assert graph.invoke({})["log"] == ["work"]


def test_a_cancelled_probe_is_given_back():
    graph, _, hang, probe = probing()
    with hang:
        probe.cancel()
        with pytest.raises(RunCancelledError):
            probe.result(PATIENCE)
        assert graph.invoke({})["log"] == ["work"]


def test_a_failed_probe_opens_it_for_a_whole_period():
    graph, clock = guarded()
    fail_once(graph)
    clock.advance(10)
    fail_once(graph)
    clock.advance(9)
    assert_open(graph)
    clock.advance(1)
    graph.invoke({})


def test_a_success_from_before_it_opened_does_not_close_it():
    graph, _ = guarded()
    with hang_node(graph, "work") as hang:
        early = graph.start({})
        hang.wait()
        fail_once(graph)
    early.result(PATIENCE)
    assert_open(graph)


def test_pauses_never_count():
    graph = lone(lambda state: interrupt("?"), circuit_breaker=CircuitBreaker(1)).compile(InMemorySaver())
    assert all("__interrupt__" in graph.invoke({}, thread(name)) for name in "abc")


def test_an_open_circuit_goes_to_the_fallback_and_streams_its_moves():
    graph, clock = guarded(fallback="spare")

    def moves():
        return [type(e) for e in graph.stream({}, stream_mode="events") if type(e) in (CircuitOpen, CircuitClose)]

    fault = fail_node(graph, "work")
    assert moves() == [CircuitOpen]
    assert (graph.invoke({})["log"], fault.calls) == (["spare"], 1)
    clock.advance(10)
    assert moves() == [CircuitClose]


def test_tasks_can_wait_for_it_to_close():
    graph, clock = guarded(when_open="wait")
    fail_once(graph)
    runs = [graph.start({}) for _ in range(3)]
    until_waiting(graph, 3)
    assert clock.advance_to_next() == 10
    assert [run.result(PATIENCE)["log"] for run in runs] == [["work"]] * 3


def test_an_operator_holds_it_open_and_resets_it():
    graph, clock = guarded()
    for mend in (graph.reset_circuit, graph.restart_node):
        graph.open_circuit("work")
        clock.advance(1000)
        assert_open(graph)
        mend("work")
        assert graph.invoke({})["log"] == ["work"]


def test_a_paused_node_finishes_what_runs_and_keeps_the_rest():
    gate = Gate()
    graph = lone(gate).compile()
    first = graph.start({"n": 1})
    gate.until_seen(1)
    graph.pause_node("work")
    second = graph.start({"n": 2})
    until_waiting(graph, 1)
    gate.let()
    assert first.result(PATIENCE)["log"] == gate.seen == [1]
    graph.resume_node("work")
    assert second.result(PATIENCE)["log"] == [2]


def test_a_pause_outlasts_a_replacement():
    graph = lone(says("old")).compile()
    graph.pause_node("work")
    first = graph.start({})
    until_waiting(graph, 1)
    graph.replace_node("work", says("new"))
    second = graph.start({})
    until_waiting(graph, 1)
    assert not first.done()
    graph.resume_node("work")
    assert [run.result(PATIENCE)["log"] for run in (first, second)] == [["old"], ["new"]]


def test_a_pause_goes_with_its_removed_node():
    graph = lone(says("old")).add_node("other", says("other")).add_edge(START, "other").compile()
    graph.pause_node("work")
    run = graph.start({})
    until_waiting(graph, 1)
    graph.replace_node("work", says("new"))
    graph.remove_node("work")
    assert run.result(PATIENCE)["log"] == ["other", "old"]
    graph.inject_node("work", says("back"))
    assert graph.invoke({}, start_at="work")["log"] == ["back"]


def test_operators_mistakes_are_named():
    graph = lone(says("work")).compile()
    with pytest.raises(GraphConfigError, match="Did you mean 'work'"):
        graph.pause_node("wrok")
    with pytest.raises(GraphConfigError, match="no circuit_breaker"):
        graph.open_circuit("work")


@pytest.mark.parametrize("node", [says, asays])
def test_a_fan_out_waits_for_its_own_probe(node):
    clock = FakeClock()
    graph = fanned(node("work"), circuit_breaker=CircuitBreaker(1, reset_after=10)).compile(clock=clock)
    fail_once(graph)
    clock.advance(10)
    with hang_node(graph, "work"):
        run = graph.start({"n": 5})
        until_waiting(graph, 4)
        assert_open(graph)
    assert run.result(PATIENCE)["log"] == ["work"] * 5

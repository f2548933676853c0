from contextlib import suppress

from actorgraph import START, CircuitBreaker, RetryPolicy, StateGraph, serve
from tests.observing.staging import broken, command, idle, single


def as_told(state):
    return broken(state) if state["fails"] else None


def status_after(graph, outcomes):
    """`outcomes` has an x for each run that is to fail, and a dot for each that is not."""
    for outcome in outcomes:
        with suppress(ConnectionError):
            graph.invoke({"fails": outcome == "x"})
    return graph.health().status


def test_a_node_with_no_circuit_is_failing_until_it_succeeds_again():
    graph = single(as_told)
    assert status_after(graph, "....xxxx") == "ok"
    assert status_after(graph, "x") == "degraded"
    [problem] = graph.health().problems
    assert problem.startswith("Node 'work': 5 of its last 5 tasks failed") and "the supplier is down" in problem
    with serve(graph) as server:
        answer = command("status", server.url, "--json")
    assert (answer.code, answer.json["nodes"]["work"]["status"]) == (1, "failing")
    assert status_after(graph, "....") == "degraded"
    assert status_after(graph, ".") == "ok"


def test_a_success_now_and_then_hides_nothing_and_a_failure_now_and_then_is_no_problem():
    assert status_after(single(as_told), "xx.xx.xx.") == "degraded"
    assert status_after(single(as_told), "..x" * 20) == "ok"


def test_tasks_count_and_not_their_attempts():
    assert status_after(single(as_told, retry_policy=RetryPolicy(max_attempts=6, initial_interval=0)), "x") == "ok"


def test_a_fallback_does_not_hide_it_and_a_restart_clears_it():
    builder = StateGraph().add_node("a", as_told, fallback="b").add_node("b", idle).add_edge(START, "a")
    graph = builder.compile()
    assert status_after(graph, "xxxxx") == "degraded"
    graph.restart_node("a")
    assert graph.health().status == "ok"


def test_a_node_with_a_circuit_is_judged_by_that():
    graph = single(as_told, circuit_breaker=CircuitBreaker(failure_threshold=50))
    status_after(graph, "xxxxx")
    assert graph.health().nodes["work"].status == "ok"


def test_runs_that_keep_failing_in_a_router_are_a_problem_too():
    builder = StateGraph().add_node("a", idle).add_node("b", idle).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", lambda state: as_told(state) or "b", ["b"]).compile()
    assert status_after(graph, "xx.xx") == "ok"
    assert status_after(graph, "x") == "degraded"
    assert graph.why().startswith("5 of the last 6 runs failed")
    assert status_after(graph, "....") == "ok"

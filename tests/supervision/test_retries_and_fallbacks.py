import threading
import urllib.error
from types import SimpleNamespace

import pytest

from actorgraph import (
    START,
    CachePolicy,
    Command,
    InMemoryCache,
    InMemorySaver,
    NodeFallback,
    NodeRetry,
    RetryPolicy,
    interrupt,
)
from actorgraph.testing import FakeClock, InjectedError, fail_node
from tests.supervision.kit import AT_ONCE, PATIENCE, fanned, lone, says, thread, until_waiting


class HttpError(Exception):
    def __init__(self, status, **headers):
        self.response = SimpleNamespace(status_code=status, headers=headers)


def waits_of(policy, error=InjectedError):
    clock = FakeClock()
    graph = lone(says("work"), retry_policy=policy).compile(clock=clock)
    fail_node(graph, "work", error, times=policy.max_attempts - 1)
    run = graph.start({})
    waits = [clock.advance_to_next() for _ in range(policy.max_attempts - 1)]
    assert run.result(PATIENCE)["log"] == ["work"]
    return waits


def calls_until_failure(error, **policy):
    graph = lone(says("work"), **policy).compile()
    fault = fail_node(graph, "work", error, times=None)
    with pytest.raises(type(error)):
        graph.invoke({})
    return fault.calls


def test_waits_grow_to_the_cap():
    policy = RetryPolicy(max_attempts=6, initial_interval=1, backoff_factor=3, max_interval=20, jitter=False)
    assert waits_of(policy) == [1, 3, 9, 20, 20]


def test_jitter_never_passes_the_cap():
    waits = waits_of(RetryPolicy(max_attempts=30, max_interval=0.01))
    assert all(0.00499 < wait < 0.01001 for wait in waits)
    assert len({round(wait, 6) for wait in waits}) > 1


@pytest.mark.parametrize(("header", "wait"), [("7", 7), ("0", 0.5), ("soon", 0.5), ("-3", 0.5), ("1e99", 3600)])
def test_retry_after_is_honoured(header, wait):
    assert waits_of(RetryPolicy(max_attempts=2, jitter=False), HttpError(429, **{"Retry-After": header})) == [wait]


@pytest.mark.parametrize(("status", "calls"), [(400, 1), (404, 1), (408, 3), (409, 3), (425, 3), (429, 3), (503, 3)])
def test_client_errors_that_cannot_pass_are_not_retried(status, calls):
    assert calls_until_failure(HttpError(status), retry_policy=AT_ONCE) == calls
    assert calls_until_failure(urllib.error.HTTPError("", status, "", {}, None), retry_policy=AT_ONCE) == calls


@pytest.mark.parametrize(("error", "calls"), [(KeyError(), 2), (IndexError(), 4), (ValueError(), 1)])
def test_the_first_policy_that_matches_applies(error, calls):
    policies = [
        RetryPolicy(max_attempts=2, initial_interval=0, retry_on=KeyError),
        RetryPolicy(max_attempts=4, initial_interval=0, retry_on=lambda error: isinstance(error, LookupError)),
    ]
    assert calls_until_failure(error, retry_policy=policies) == calls


def test_a_broken_retry_on_leaves_the_original_error():
    error = ValueError()
    assert calls_until_failure(error, retry_policy=RetryPolicy(retry_on=lambda error: 1 / 0)) == 1
    assert any("ZeroDivisionError" in note for note in error.__notes__)


def test_a_nodes_own_value_beats_the_default_field_by_field():
    builder = lone(says("work"), timeout=9).set_node_defaults(timeout=1, retry_policy=AT_ONCE, max_concurrency=2)
    policy = builder.with_policy("work", max_concurrency=None).compile().policy_for("work")
    assert (policy.timeout.run_timeout, policy.retry_policy, policy.max_concurrency) == (9, (AT_ONCE,), None)


def test_a_wait_for_a_retry_holds_no_thread_and_no_slot():
    clock = FakeClock()
    graph = fanned(says("work"), retry_policy=RetryPolicy(), max_concurrency=2).compile(clock=clock)
    fail_node(graph, "work", times=300)
    before = threading.active_count()
    run = graph.start({"n": 300})
    until_waiting(graph, 300)
    assert clock.wait_for_timer() <= 0.5
    assert threading.active_count() < before + 50
    while not run.done():
        clock.advance(1)
    assert len(run.result()["log"]) == 300


def test_a_retry_has_the_same_task_id_and_a_clean_state():
    seen = []

    def work(state, runtime):
        seen.append((runtime.task_id, runtime.attempt, list(state["log"]), runtime.once("k", lambda: len(seen))))
        state["log"].append("spoilt")
        raise ValueError

    with pytest.raises(ValueError, match="after 3 attempts"):
        lone(work, retry_policy=AT_ONCE).compile().invoke({"log": ["p"]})
    assert seen == [(seen[0][0], attempt, ["p"], 0) for attempt in (1, 2, 3)]


def test_a_stream_marks_a_retry_between_the_attempts_chunks():
    def work(state, runtime, writer):
        writer(runtime.attempt)
        if runtime.attempt < 3:
            raise ValueError

    chunks = lone(work, retry_policy=AT_ONCE).compile().stream({}, stream_mode=["custom", "events"])
    kept = [each if mode == "custom" else "drop" for mode, each in chunks if type(each) in (int, NodeRetry)]
    assert kept == [1, "drop", 2, "drop", 3]


def test_a_pause_is_no_failure():
    builder = lone(lambda state: {"log": [interrupt("?")]}, retry_policy=AT_ONCE, fallback="spare")
    graph = builder.compile(InMemorySaver())
    assert "__interrupt__" in graph.invoke({}, thread())
    assert graph.invoke(Command(resume="yes"), thread())["log"] == ["yes"]


def test_a_fallback_runs_in_the_next_step_and_follows_only_its_own_edges():
    builder = lone(says("work"), fallback="spare").add_node("a", says("a")).add_node("b", says("b"))
    graph = builder.add_edge("work", "a").add_edge("spare", "b").compile()
    fail_node(graph, "work", times=None)
    outcome = graph.invoke_detailed({})
    assert outcome.state["log"] == ["spare", "b"]
    (event,) = [each for each in graph.stream({}, stream_mode="events") if type(each) is NodeFallback]
    assert (event.step, event.node, event.fallback) == (1, "work", "spare")


@pytest.mark.parametrize(("goto", "log"), [((), ["handled"]), ("b", ["handled", "b"])])
def test_after_a_handler_only_its_goto_is_followed(goto, log):
    async def handler(state, error):
        return Command(update={"log": ["handled"]}, goto=goto)

    builder = lone(says("work"), error_handler=handler, destinations=["b"])
    graph = builder.add_node("a", says("a")).add_node("b", says("b")).add_edge("work", "a").compile()
    fail_node(graph, "work")
    assert graph.invoke({})["log"] == log


@pytest.mark.parametrize(
    ("handler", "said"),
    [
        (lambda state: {"log": ["quietly"]}, "quietly"),
        (lambda state, failure, /: {"log": [failure.node]}, "work"),
        (lambda *given: {"log": [given[1].node]}, "work"),
        (lambda state, *, error: {"log": [error.node]}, "work"),
        (lambda state, runtime: {"log": [runtime.step]}, 1),
        (lambda state, runtime, error: {"log": [(runtime.step, error.node)]}, (1, "work")),
        (lambda state, failure, runtime: {"log": [(runtime.step, failure.node)]}, (1, "work")),
    ],
)
def test_a_handler_gets_what_it_asks_for(handler, said):
    graph = lone(says("work"), error_handler=handler).compile()
    fail_node(graph, "work")
    assert graph.invoke({})["log"] == [said]


def test_a_handler_that_fails_fails_the_run():
    graph = lone(says("work"), error_handler=lambda state, error: 1 / 0, retry_policy=AT_ONCE).compile()
    fail_node(graph, "work", times=None)
    with pytest.raises(ZeroDivisionError, match="error_handler of node 'work'"):
        graph.invoke({})


def test_a_failed_step_does_not_run_its_finished_tasks_again():
    calls, has_run = [], threading.Event()

    def sibling(state):
        calls.append(1)
        has_run.set()
        return {"log": ["sibling"]}

    def work(state):
        assert has_run.wait(PATIENCE)
        if not mended:
            raise ValueError
        return {"log": ["work"]}

    graph = lone(work).add_node(sibling).add_edge(START, "sibling").compile(InMemorySaver())
    mended = False
    with pytest.raises(ValueError, match="'work' failed"):
        graph.invoke({}, thread())
    mended = True
    assert graph.invoke(None, thread())["log"] == ["sibling", "work"]
    assert calls == [1]


def test_a_cache_hit_keeps_its_goto_and_shares_nothing():
    calls = []

    def work(state):
        calls.append(state["n"])
        return Command(update={"log": [["w"]]}, goto="b")

    policy = CachePolicy(key_func=lambda state: state["n"] % 2)
    graph = lone(work, cache_policy=policy, destinations=["b"]).add_node("b", says("b")).compile()
    for n in range(6):
        log = graph.invoke({"n": n})["log"]
        assert log == [["w"], "b"]
        log[0].append("spoilt")
    assert calls == [0, 1]


def test_a_cache_drops_what_was_used_longest_ago():
    calls = []
    graph = lone(lambda state: calls.append(state["n"]), cache_policy=CachePolicy()).compile(cache=InMemoryCache(2))
    for n in (1, 2, 1, 3, 1, 2):
        graph.invoke({"n": n})
    assert calls == [1, 2, 3, 2]


def test_neither_a_fallback_nor_old_code_is_served_from_the_cache():
    graph = lone(says("work"), cache_policy=CachePolicy(), fallback="spare").compile(cache=InMemoryCache())
    fail_node(graph, "work")
    assert [graph.invoke({})["log"] for _ in range(2)] == [["spare"], ["work"]]
    graph.replace_node("work", says("new"), cache_policy=CachePolicy(), fallback="spare")
    assert graph.invoke({})["log"] == ["new"]

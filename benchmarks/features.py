"""Programs that only actorgraph can run: live edits, and nodes under every policy."""

from itertools import count
from typing import Any

from actorgraph import CachePolicy, CircuitBreaker, InMemoryCache, RateLimit, RetryPolicy
from benchmarks.bench import UNLIMITED, Bench, Trial, check
from benchmarks.workloads import add_one, add_one_async, chained, looping


def injection(bench: Bench, length: int) -> Trial:
    """One node, and the edge that reaches it."""
    graph, numbers = chained(bench, length).compile(), count(1)
    check(graph.invoke({"n": 0}, UNLIMITED), {"n": length})

    def trial() -> None:
        number = next(numbers)
        with graph.edit() as edit:
            edit.add_node(f"extra{number}", add_one).add_edge(f"n{length - 1}", f"extra{number}")
        check(len(graph.nodes), length + number)

    return trial


def _guarded(bench: Bench, steps: int, node: Any, **more: Any) -> Any:
    """A restart policy is absent because only a stateful class can have one."""
    policy = {
        "retry_policy": RetryPolicy(),
        "circuit_breaker": CircuitBreaker(),
        "error_handler": lambda state, error: None,
        "fallback": "spare",
        "max_concurrency": 8,
        "rate_limit": RateLimit(10**9, 1.0),
        "mailbox_size": 100,
    }
    return looping(bench, steps, node, **policy, **more).add_node("spare", add_one).compile()


def guarded_loop(bench: Bench, steps: int) -> Trial:
    graph = _guarded(bench, steps, add_one)
    return lambda: check(graph.invoke({"n": 0}, UNLIMITED), {"n": steps})


def guarded_async_loop(bench: Bench, steps: int) -> Trial:
    graph = _guarded(bench, steps, add_one_async, timeout=60.0)
    return lambda: check(bench.wait(graph.ainvoke({"n": 0}, UNLIMITED)), {"n": steps})


def timed_loop(bench: Bench, steps: int) -> Trial:
    graph = looping(bench, steps, timeout=60.0).compile()
    return lambda: check(graph.invoke({"n": 0}, UNLIMITED), {"n": steps})


def cached_loop(bench: Bench, steps: int) -> Trial:
    """Every step misses, which is the cache at its dearest."""
    builder = looping(bench, steps, cache_policy=CachePolicy())
    return lambda: check(builder.compile(cache=InMemoryCache()).invoke({"n": 0}, UNLIMITED), {"n": steps})

import asyncio
import gc
import threading
import weakref

import anyio
import pytest

from actorgraph import START, GraphClosedError, InMemorySaver, RetryPolicy, RunCancelledError, StateGraph
from actorgraph.testing import FakeClock, fail_node, hang_node
from tests.supervision.kit import (
    PATIENCE,
    Gate,
    State,
    asays,
    fanned,
    lone,
    says,
    thread,
    until,
    until_idle,
    until_waiting,
)


def by_asyncio(graph, hang):
    async def main():
        task = asyncio.create_task(graph.ainvoke({"n": 3}, thread()))
        await asyncio.to_thread(hang.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())


def by_anyio(graph, hang):
    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(graph.ainvoke, {"n": 3}, thread())
            await anyio.to_thread.run_sync(hang.wait)
            group.cancel_scope.cancel()

    anyio.run(main)


def by_run_cancel(graph, hang):
    run = graph.start({"n": 3}, thread())
    hang.wait()
    assert run.cancel()
    with pytest.raises(RunCancelledError):
        run.result(PATIENCE)


def is_work(chunk):
    return getattr(chunk[1], "node", None) == "work"


def by_closing_a_stream(graph, hang):
    stream = graph.stream({"n": 3}, thread(), stream_mode="events", subgraphs=True)
    next(filter(is_work, stream))
    hang.wait()
    stream.close()


def by_closing_an_async_stream(graph, hang):
    async def main():
        stream = graph.astream({"n": 3}, thread(), stream_mode="events", subgraphs=True)
        while not is_work(await anext(stream)):
            pass
        await asyncio.to_thread(hang.wait)
        await stream.aclose()

    asyncio.run(main())


def wrapped(child):
    return StateGraph(State).add_node("child", child).add_edge(START, "child")


def called(child):
    return wrapped(lambda state: {"log": child.invoke(state)["log"]})


@pytest.mark.parametrize(
    "cancel", [by_asyncio, by_anyio, by_run_cancel, by_closing_a_stream, by_closing_an_async_stream]
)
@pytest.mark.parametrize("node", [says, asays])
@pytest.mark.parametrize(("shape", "tasks"), [(lone, 1), (fanned, 3)])
@pytest.mark.parametrize("nest", [None, wrapped, called])
def test_cancelling_gives_back_the_slot_and_leaves_the_thread_resumable(cancel, node, shape, tasks, nest):
    builder = shape(node("work"), max_concurrency=1, fallback="spare")
    inner = builder.compile(None if nest else InMemorySaver())
    graph = nest(wrapped(inner).compile()).compile(InMemorySaver()) if nest else inner
    with hang_node(inner, "work") as hang:
        cancel(graph, hang)
        until_idle(inner)
        assert hang.calls == 1
        assert graph.invoke(None, thread())["log"] == ["work"] * tasks
        assert graph.recover() == []


def test_a_cancelled_async_node_runs_its_finally():
    entered, left = threading.Event(), threading.Event()

    async def work(state):
        try:
            entered.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            left.set()

    run = lone(work).compile().start({})
    assert entered.wait(PATIENCE)
    run.cancel()
    assert left.wait(PATIENCE)


def test_a_nodes_own_asyncio_timeout_is_its_own_business():
    async def work(state):
        try:
            async with asyncio.timeout(0):
                await asyncio.Event().wait()
        except TimeoutError:
            return {"log": ["gave up"]}

    for graph in (lone(work).compile(), fanned(work).compile()):
        assert asyncio.run(graph.ainvoke({}))["log"] == graph.invoke({})["log"] == ["gave up"]


def test_cancelling_a_run_that_queues_for_a_thread_leaves_the_holder_alone():
    gate = Gate()
    graph = lone(gate).compile(InMemorySaver())
    holder = graph.start({"n": 1}, thread())
    gate.until_seen(1)
    cancelled, last = graph.start({"n": 2}, thread()), graph.start({"n": 3}, thread())
    cancelled.cancel()
    with pytest.raises(RunCancelledError):
        cancelled.result(PATIENCE)
    gate.let()
    assert (holder.result(PATIENCE)["log"], last.result(PATIENCE)["log"]) == ([1], [1, 3])


def test_a_failure_cancels_siblings_that_wait():
    graph = lone(asays("work")).add_node("bad", says("bad")).add_edge(START, "bad").compile()
    graph.pause_node("work")
    fail_node(graph, "bad", ValueError)
    with pytest.raises(ValueError, match="'bad' failed"):
        graph.invoke({})
    until_idle(graph)


def test_close_drains_to_a_barrier_and_recover_does_the_rest():
    gate, saver = Gate(), InMemorySaver()
    builder = lone(gate).add_node("last", says("last")).add_edge("work", "last")
    graph = builder.compile(saver)
    run = graph.start({"n": 1}, thread())
    gate.until_seen(1)
    threading.Thread(
        target=lambda: (until(lambda: all(r.is_draining for r in graph.guardian.runs)), gate.let())
    ).start()
    assert graph.close(PATIENCE) == ["t"]
    for call in (lambda: run.result(PATIENCE), lambda: graph.invoke({}, thread("new"))):
        with pytest.raises(GraphClosedError):
            call()
    assert [each.result(PATIENCE)["log"] for each in builder.compile(saver).recover()] == [[1, "last"]]
    assert gate.seen == [1]


@pytest.mark.parametrize("node", [says, asays])
def test_close_does_not_wait_for_a_hung_node_or_its_queue(node):
    graph = lone(node("work"), max_concurrency=1).compile()
    with hang_node(graph, "work", times=None) as hang:
        runs = [graph.start({}), graph.start({})]
        hang.wait()
        until_waiting(graph, 1)
        assert graph.close(0.02) == [run.id for run in runs]
        for run in runs:
            with pytest.raises(GraphClosedError):
                run.result(PATIENCE)


def test_close_does_not_wait_for_a_node_that_hangs_on_its_callers_thread():
    graph, errors = lone(says("work")).add_node("last", says("last")).add_edge("work", "last").compile(), []

    def call():
        with pytest.raises(GraphClosedError) as raised:
            graph.invoke({})
        errors.append(raised.value)

    with hang_node(graph, "work") as hang:
        threading.Thread(target=call).start()
        hang.wait()
        assert len(graph.close(0.02)) == 1
    until(lambda: errors)


class Payload:
    pass


def is_freed(reference):
    gc.collect()
    return reference() is None


@pytest.mark.parametrize("node", [says, asays])
def test_a_dropped_graph_is_freed_with_its_actors(node):
    fn = node("work")
    graph = fanned(fn, timeout=1000, retry_policy=RetryPolicy(initial_interval=0.001)).compile(InMemorySaver())
    fail_node(graph, "work")
    graph.invoke({"n": 3}, thread())
    graph.start({}, thread(), deadline=1000).result(PATIENCE)
    references = [weakref.ref(each) for each in (graph.guardian, graph.checkpointer, fn)]
    del graph, fn
    until(lambda: all(map(is_freed, references)))


def test_a_timer_left_by_a_node_keeps_no_state_alive():
    async def work(state):
        asyncio.get_running_loop().call_later(1000, bool)

    graph, payload = lone(work).compile(), Payload()
    graph.invoke({"log": [payload]})
    reference = weakref.ref(payload)
    del payload
    until(lambda: is_freed(reference))


def test_a_run_cancelled_in_its_backoff_is_freed():
    clock, payload = FakeClock(), Payload()
    graph = lone(says("work"), retry_policy=RetryPolicy()).compile(clock=clock)
    fail_node(graph, "work")
    run = graph.start({"log": [payload]})
    clock.wait_for_timer()
    run.cancel()
    reference = weakref.ref(payload)
    del payload, run
    until(lambda: is_freed(reference))


def test_a_queued_run_that_close_stops_is_told_to_call_again():
    gate = Gate()
    graph = lone(gate).compile(InMemorySaver())
    graph.start({"n": 1}, thread())
    gate.until_seen(1)
    queued = graph.start({"n": 2}, thread())
    until(lambda: any(run.waits_for == "thread" for run in graph.health().runs))
    graph.close(timeout=0)
    gate.let()
    with pytest.raises(GraphClosedError, match="make the call again"):
        queued.result(PATIENCE)

import asyncio
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from actorgraph import (
    Command,
    DeadlockError,
    InMemorySaver,
    LmdbSaver,
    ResumeError,
    RunTimeoutError,
    StaleOwnerError,
    ThreadBusyError,
    interrupt,
)
from actorgraph.actors import drivers, opening
from tests.api.threads import WAIT, T, abc, chain, entries, says, thread
from tests.supervision.kit import until


class Door:
    """A node that holds its thread until it is let through."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def node(self, state):
        self.entered.set()
        assert self.opened.wait(WAIT)
        return {"log": ["door"]}


def test_no_concurrent_turn_is_lost(tmp_path):
    graphs = [chain(LmdbSaver(tmp_path), a=says("a")) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: graphs[n % 2].invoke({"log": [n]}, T), range(24)))
    log = graphs[0].get_state(T).values["log"]
    assert (sorted(log[::2]), log[1::2]) == (list(range(24)), ["a"] * 24)


def test_runs_queue_in_arrival_order():
    async def main():
        graph = chain(InMemorySaver(), a=says("a"))
        return await asyncio.gather(*(graph.ainvoke({"log": [n]}, T) for n in range(10)))

    assert asyncio.run(main())[-1]["log"][::2] == list(range(10))


def test_a_busy_thread_can_be_refused_and_still_be_read():
    door = Door()
    graph = chain(InMemorySaver(), a=door.node)
    run = graph.start({}, T)
    assert door.entered.wait(WAIT)
    with pytest.raises(ThreadBusyError, match="'t'"):
        graph.invoke({"log": ["refused"]}, T, if_busy="reject")
    assert graph.get_state(T).next == ("a",)
    door.opened.set()
    assert run.result(WAIT) == {"log": ["door"]}
    assert graph.invoke({}, T, if_busy="reject") == {"log": ["door", "door"]}


@pytest.mark.parametrize("is_corrected", [False, True])
def test_two_approvals_pay_once_and_never_answer_the_next_question(is_corrected):
    paid = []

    def pay(state):
        paid.append(interrupt("pay 10?"))

    async def main():
        graph = chain(InMemorySaver(), small=pay, large=lambda state: paid.append(interrupt("pay 10,000?")))
        await graph.ainvoke({}, T)
        if is_corrected:
            await graph.aupdate_state(T, {"note": "checked"})
        both = [await graph.astart(Command(resume=who), T) for who in ("ann", "bob")]
        return await asyncio.gather(*both, return_exceptions=True), await graph.aget_state(T)

    results, snapshot = asyncio.run(main())
    assert sorted(type(each).__name__ for each in results) == [ResumeError.__name__, "dict"]
    assert (len(paid), [each.value for each in snapshot.interrupts]) == (1, ["pay 10,000?"])


def test_a_node_that_calls_its_own_thread_is_told_so():
    saver = InMemorySaver()
    graph = chain(saver, a=lambda state: abc(saver).invoke({}, T))
    with pytest.raises(DeadlockError, match="same thread"):
        graph.invoke({}, T)


def test_a_node_may_run_another_thread():
    saver = InMemorySaver()
    other = abc(saver)
    assert chain(saver, a=lambda state: other.invoke({}, thread("side"))).invoke({}, T)["log"] == list("abc")
    assert other.get_state(thread("side")).values["log"] == list("abc")


def test_a_thread_deleted_under_its_run_stays_deleted():
    door = Door()
    graph = chain(InMemorySaver(), a=door.node)
    run = graph.start({}, T)
    assert door.entered.wait(WAIT)
    graph.delete_thread("t")
    door.opened.set()
    with pytest.raises(StaleOwnerError):
        run.result(WAIT)
    assert [key for key, _ in entries(graph.checkpointer) if not key.startswith(b"g")] == []


async def in_a_task_group(call):
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(call)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def in_the_background(graph):
    await graph.start({"note": "x"}, T)


WAYS_TO_WAIT = {
    "directly": lambda graph: graph.aupdate_state(T, {"note": "x"}),
    "wait_for": lambda graph: asyncio.wait_for(graph.aupdate_state(T, {"note": "x"}), WAIT),
    "gather": lambda graph: asyncio.gather(graph.aupdate_state(T, {"note": "x"})),
    "create_task": lambda graph: asyncio.create_task(graph.ainvoke({"note": "x"}, T)),
    "task group": lambda graph: in_a_task_group(graph.aupdate_state(T, {"note": "x"})),
    "to_thread": lambda graph: asyncio.to_thread(graph.update_state, T, {"note": "x"}),
    "abatch": lambda graph: graph.abatch([{"note": "x"}], T),
    "start": in_the_background,
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_stream_loop_that_waits_for_its_own_thread_is_told_so(way, monkeypatch):
    monkeypatch.setattr(drivers, "OWN_LOOP_SECONDS", 0)

    async def main():
        async for chunk in graph.astream({}, T):
            if "a" in chunk:
                with pytest.raises(DeadlockError, match="stream"):
                    await WAYS_TO_WAIT[way](graph)

    graph = abc()
    asyncio.run(asyncio.wait_for(main(), WAIT))
    assert graph.get_state(T).values == {"log": list("abc")}


def test_a_blocking_stream_loop_is_told_so_too():
    graph = abc()
    with closing(graph.stream({}, T)) as stream:
        next(stream)
        with pytest.raises(DeadlockError, match="stopped reading"):
            graph.start({}, T).result(WAIT)


def test_a_wait_for_an_unread_stream_ends_even_if_its_origin_is_unknown(monkeypatch):
    monkeypatch.setattr(drivers, "OTHERS_SECONDS", 0.01)
    graph = abc()
    with ThreadPoolExecutor(1) as pool, closing(graph.stream({}, T)) as stream:
        next(stream)
        with pytest.raises(ThreadBusyError, match="not been read"):
            pool.submit(graph.update_state, T, {"note": "x"}).result(WAIT)
        with pytest.raises(RunTimeoutError):
            pool.submit(graph.invoke, {}, T, deadline=0.6).result(WAIT)
        assert len(list(stream)) == 2


def test_a_call_that_the_loop_does_not_wait_for_queues_behind_a_slow_node(monkeypatch):
    monkeypatch.setattr(drivers, "OWN_LOOP_SECONDS", 0)

    async def slow(state):
        await asyncio.sleep(0.6)  # Long enough for the queue to be looked at twice.

    async def main():
        graph = chain(InMemorySaver(), a=says("a"), b=slow, c=says("c"))
        chunks = graph.astream({}, T)
        calls = [asyncio.create_task(graph.aupdate_state(T, {"log": ["x"]})) async for each in chunks if "a" in each]
        await calls[0]
        return graph.get_state(T).values

    assert asyncio.run(main()) == {"log": ["a", "c", "x"]}


def test_a_slow_reader_that_keeps_reading_is_waited_for(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(opening, "system_clock", SimpleNamespace(now=lambda: now[0]))
    graph, queued = chain(InMemorySaver(), **{name: says(name) for name in "abcd"}), None
    for _ in graph.stream({}, T):
        queued = queued or graph.start({}, T)
        now[0] += 0.6 * drivers.OWN_LOOP_SECONDS
        time.sleep(0.3)
    assert queued.result(WAIT) == {"log": list("abcdabcd")}


def test_a_pool_thread_that_once_read_a_stream_may_queue_behind_it():
    graph = abc()
    stream = graph.stream({}, T)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(contextvars.Context().run, next, stream).result(WAIT)
        queued = pool.submit(graph.invoke, {}, T)
        until(lambda: queued.done() or len(graph.guardian.runs) == 2)
        list(stream)
        assert queued.result(WAIT) == {"log": list("abcabc")}

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from actorgraph import (
    Command,
    DeadlockError,
    InMemorySaver,
    LmdbSaver,
    ResumeError,
    StaleOwnerError,
    ThreadBusyError,
    interrupt,
)
from tests.api.threads import WAIT, T, abc, chain, entries, says, thread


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

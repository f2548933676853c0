import asyncio
import contextvars
import gc
import threading
import weakref
from dataclasses import dataclass

import pytest

from actorgraph import (
    END,
    Command,
    DeadlockError,
    EmptyInputError,
    GraphClosedError,
    GraphConfigError,
    Send,
    StateGraph,
    UnknownRouteError,
    get_config,
    get_runtime,
)
from tests.small_graphs import WAIT, Log, abreast, chain, counter, says, wired

CALLS = {
    "invoke": lambda graph, given: graph.invoke(given),
    "ainvoke": lambda graph, given: asyncio.run(graph.ainvoke(given)),
    "stream": lambda graph, given: list(graph.stream(given, stream_mode="values"))[-1],
    "astream": lambda graph, given: asyncio.run(graph.ainvoke(given, stream_mode=["values", "custom"]))[-1][1],
    "batch": lambda graph, given: graph.batch([given])[0],
    "abatch": lambda graph, given: asyncio.run(graph.abatch([given]))[0],
    "invoke_detailed": lambda graph, given: graph.invoke_detailed(given).state,
    "start": lambda graph, given: graph.start(given).result(WAIT),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


async def suspends(state):
    await asyncio.sleep(0)
    return {"log": ["async"]}


def fan_out(work, count, **options):
    builder = StateGraph(Log).add_node("work", work)
    builder.set_conditional_entry_point(lambda state: [Send("work", n) for n in range(count)])
    return builder.compile(**options)


@every_call
def test_plain_and_async_code_mix_under_every_call(call):
    async def route(state):
        await asyncio.sleep(0)
        return ["n1", "n2"]

    builder = StateGraph(Log).add_node("n0", says("plain")).add_node("n1", suspends)
    builder.add_node("n2", lambda state: suspends(state)).set_entry_point("n0").add_conditional_edges("n0", route)
    assert call(builder.compile(), {}) == {"log": ["plain", "async", "async"]}


@every_call
def test_a_nodes_own_exception_reaches_the_caller_with_a_note(call):
    with pytest.raises(ZeroDivisionError) as raised:
        call(chain(Log, says("a"), lambda state: 1 / 0), {})
    assert "'n1' failed in step 2" in raised.value.__notes__[0]


@every_call
def test_context_variables_reach_nodes_and_do_not_leak_back(call):
    variable = contextvars.ContextVar("variable")

    def plain(state):
        seen = variable.get()
        variable.set("changed")
        return {"log": [seen]}

    async def coroutine(state):
        return plain(state)

    variable.set("caller's")
    assert call(chain(Log, plain, coroutine, abreast(Log, plain, coroutine)), {}) == {"log": ["caller's"] * 4}
    assert variable.get() == "caller's"


def test_where_code_runs_under_invoke():
    def where(state):
        return {"log": [threading.get_ident()]}

    here = threading.get_ident()
    assert chain(Log, where).invoke({})["log"] == [here]
    assert next(chain(Log, where).stream({}, stream_mode=["updates", "custom"]))[1]["n0"]["log"] != [here]


def test_where_code_runs_under_ainvoke():
    def plain(state):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()

    async def coroutine(state):
        return {"log": [asyncio.get_running_loop()]}

    async def main():
        assert (await chain(Log, plain, coroutine).ainvoke({}))["log"] == [asyncio.get_running_loop()]

    asyncio.run(main())


def test_routers_and_reducers_run_on_the_callers_thread():
    threads = set()

    def note(*_):
        threads.add(threading.get_ident())
        return END

    builder = StateGraph().add_reducer("key", note)
    for name in "ab":
        builder.add_node(name, lambda state: {"key": 1}).set_entry_point(name).add_conditional_edges(name, note)
    builder.compile().invoke({})
    assert threads == {threading.get_ident()}


def test_invoke_works_inside_a_running_loop_and_inside_async_nodes():
    def calling(graph):
        async def node(state):
            return graph.invoke({})

        return chain(Log, node)

    graph = calling(calling(chain(Log, suspends)))

    async def main():
        return graph.invoke({}), await graph.ainvoke({})

    assert asyncio.run(main()) == ({"log": ["async"]},) * 2


def test_nodes_that_never_suspend_let_the_event_loop_breathe():
    async def main():
        others_ran = asyncio.Event()

        async def spin(state):
            if not state["n"]:
                asyncio.get_running_loop().call_soon(others_ran.set)
            return {"n": 2 if others_ran.is_set() else 1}

        return await counter(2, spin, recursion_limit=10**7).ainvoke({"n": 0})

    assert asyncio.run(main())["n"] == 2


@pytest.mark.parametrize("call", [CALLS["invoke"], CALLS["ainvoke"]])
def test_a_hundred_blocking_sends_are_in_one_node_at_once(call):
    everyone = threading.Barrier(100, timeout=WAIT)
    assert sorted(call(fan_out(lambda n: {"log": [everyone.wait()]}, 100), {})["log"]) == list(range(100))


def test_a_hundred_blocking_runs_are_in_one_node_at_once():
    everyone = threading.Barrier(100, timeout=WAIT)
    results = chain(Log, lambda state: {"n": everyone.wait()}).batch([{}] * 100)
    assert sorted(result["n"] for result in results) == list(range(100))


@every_call
def test_a_node_may_invoke_its_own_graph(call):
    def factorial(state):
        return {"n": state["n"] * graph.invoke({"n": state["n"] - 1})["n"] if state["n"] else 1}

    graph = chain(Log, factorial)
    assert call(graph, {"n": 6})["n"] == 720


def test_an_async_node_may_await_its_own_graph():
    async def fibonacci(state):
        if state["n"] > 1:
            parts = await graph.abatch([{"n": state["n"] - 1}, {"n": state["n"] - 2}])
            return {"n": sum(part["n"] for part in parts)}
        return None

    graph = chain(Log, fibonacci)
    assert graph.invoke({"n": 8})["n"] == asyncio.run(graph.ainvoke({"n": 8}))["n"] == 21


def test_a_call_that_would_wait_for_its_own_slot_raises():
    builder = StateGraph(Log).add_node("a", lambda state: graph.invoke({}), max_concurrency=1)
    graph = builder.set_entry_point("a").compile()
    with pytest.raises(DeadlockError, match="'a'"):
        graph.invoke({})


@pytest.mark.parametrize("by_config", [False, True])
def test_max_concurrency_fills_its_slots_and_no_more(by_config):
    inside, counts, trio = set(), [], threading.Barrier(3, timeout=WAIT)

    def work(n):
        inside.add(n)
        trio.wait()
        counts.append(sorted(inside.copy()))
        trio.wait()
        inside.remove(n)

    limit = {"max_concurrency": 3}
    fan_out(work, 9, **{} if by_config else limit).invoke({}, limit if by_config else None)
    assert counts == [[0, 1, 2]] * 3 + [[3, 4, 5]] * 3 + [[6, 7, 8]] * 3


def test_max_concurrency_dispatches_by_name_and_then_by_send():
    started = []
    builder = StateGraph(Log).set_conditional_entry_point(
        lambda s: [Send("b", {"n": 2}), "c", Send("a", {"n": 1}), "a"]
    )
    for name in "cba":
        builder.add_node(name, lambda state, runtime: started.append(f"{runtime.node}{state.get('n', '')}"))
    builder.compile(max_concurrency=1).invoke({})
    assert started == ["a", "c", "b2", "a1"]


def test_a_failure_cancels_its_async_siblings():
    waiting, cancelled = threading.Event(), threading.Event()

    async def forever(state):
        try:
            waiting.set()
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with pytest.raises(ZeroDivisionError):
        abreast(Log, forever, lambda state: waiting.wait(WAIT) / 0).invoke({})
    assert cancelled.wait(WAIT)


def test_batch_keeps_order_and_can_return_exceptions():
    graph = chain(Log, lambda state, config: {"n": config["configurable"].get("top", 6) // state["n"]})
    one, failed, three = graph.batch([{"n": 1}, {"n": 0}, {"n": 3}], return_exceptions=True)
    assert (one["n"], type(failed), three["n"]) == (6, ZeroDivisionError, 2)
    configs = [{"configurable": {"top": top}} for top in (4, 8)]
    assert [each["n"] for each in graph.batch([{"n": 2}] * 2, configs)] == [2, 4]
    assert graph.batch([]) == []
    with pytest.raises(GraphConfigError, match="1 inputs and 2 configs"):
        graph.batch([{}], configs)


def test_invoke_detailed_gives_each_parallel_branchs_own_writes():
    outcome = wired(">s s>a s>b a>j b>j").compile().invoke_detailed({})
    assert (outcome.state, outcome.steps) == ({"log": ["s", "a", "b", "j"]}, 3)
    assert outcome.branches == ((2, "a", {"log": ["a"]}), (2, "b", {"log": ["b"]}))
    assert outcome.interrupts == outcome.stranded == outcome.goto_parent == ()


def test_step_runs_one_superstep_and_remembers_joins():
    graph = wired(">a >b a>j b>b2 b2>j").compile()
    first = graph.step({})
    second = graph.step(first)
    third = asyncio.run(graph.astep(second))
    assert [(each.nodes, each.next, each.is_complete) for each in (first, second, third)] == [
        (("a", "b"), ("b2",), False),
        (("b2",), ("j",), False),
        (("j",), (), True),
    ]
    assert third.state == graph.step(third).state == graph.invoke({})
    assert graph.step(first) == second


def test_step_shows_each_nodes_command():
    (command,) = chain(Log, lambda state: Command(update={"n": 1}, goto="n1"), says("b")).step({}).commands
    assert (command.update, command.goto) == ({"n": 1}, ("n1",))


def test_start_at_skips_what_comes_before():
    graph = wired(">a a>b b>c").compile()
    assert graph.invoke({"log": ["given"]}, start_at="b") == {"log": ["given", "b", "c"]}
    with pytest.raises(UnknownRouteError, match="start_at='bb'"):
        graph.invoke({}, start_at="bb")


def test_a_node_asks_for_extras_by_name():
    @dataclass
    class Context:
        user: str

    def node(state, store, config, runtime):
        assert (store, runtime.context, get_runtime().store) == ("shelf", Context("Ada"), "shelf")
        assert config["configurable"]["model"] == get_config()["configurable"]["model"] == "small"
        return {"log": [(runtime.node, runtime.step, runtime.remaining_steps)]}

    builder = StateGraph(Log, Context).add_sequence([("a", node), ("b", node)]).set_entry_point("a")
    graph = builder.compile(store="shelf", recursion_limit=5).with_config({"configurable": {"model": "small"}})
    assert graph.invoke({}, context={"user": "Ada"})["log"] == [("a", 1, 4), ("b", 2, 3)]


def test_unknown_options_and_missing_input_are_refused():
    graph = chain(Log, says("a"))
    with pytest.raises(GraphConfigError, match="print_mode"):
        graph.invoke({}, print_mode="values")
    with pytest.raises(GraphConfigError, match="recursion_limit"):
        graph.invoke({}, {"recursion_limit": 0})
    with pytest.raises(EmptyInputError):
        graph.invoke(None)


def test_a_closed_graph_runs_no_more():
    with chain(Log, says("a")) as graph:
        graph.invoke({})
    with pytest.raises(GraphClosedError):
        graph.invoke({})


def test_close_meets_its_deadline_and_names_what_was_unfinished():
    entered, release = threading.Event(), threading.Event()
    graph = chain(Log, lambda state: entered.set() or {"n": release.wait(WAIT)})
    run = graph.start({}, {"configurable": {"thread_id": "slow"}})
    assert entered.wait(WAIT)
    assert graph.close(timeout=0.01) == ["slow"]
    release.set()
    with pytest.raises(GraphClosedError):
        run.result(WAIT)


def test_a_timer_left_behind_by_a_node_does_not_keep_the_state_alive():
    class Payload:
        pass

    async def leaves_a_timer(state):
        asyncio.get_running_loop().call_later(3600, print)

    async def main():
        payload = Payload()
        alive = weakref.ref(payload)
        await chain(None, leaves_a_timer).ainvoke({"payload": payload})
        del payload
        await asyncio.sleep(0)
        gc.collect()
        assert alive() is None

    asyncio.run(main())


def test_a_run_that_waits_leaves_nothing_for_the_collector():
    async def nap(state):
        await asyncio.sleep(0)

    async def unreachable_after_runs():
        await graph.ainvoke({})
        gc.collect()
        gc.disable()
        try:
            for _ in range(200):
                await graph.ainvoke({})
            return gc.collect()
        finally:
            gc.enable()

    graph = chain(Log, nap)
    assert asyncio.run(unreachable_after_runs()) < 200

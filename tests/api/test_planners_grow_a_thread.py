"""Submitted tasks, planners, and plans across restarts."""

import asyncio
import operator
import threading
from functools import partial
from typing import Annotated, TypedDict

import pytest

from actorgraph import (
    END,
    START,
    Command,
    GraphConfigError,
    IncompatibleThreadError,
    InMemorySaver,
    LmdbSaver,
    MailboxFullError,
    Plan,
    Send,
    StateGraph,
    interrupt,
)

EMPTY = {"log": []}


class State(TypedDict):
    log: Annotated[list, operator.add]


def on(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def named(state, runtime):
    return {"log": [runtime.node]}


def ask(state):
    return {"log": [interrupt("well?")]}


def build(checkpointer=None, first=named, **options):
    return StateGraph(State).add_node("a", first).add_edge(START, "a").compile(checkpointer, **options)


def one_each(tasks, state):
    plan = Plan()
    for task in tasks:
        plan.add_node(task, named)
    return plan


def planned(plan, graph=None):
    graph = graph or build()
    graph.submit_task("anything")
    return graph.invoke(EMPTY, planner=lambda tasks: plan)["log"]


async def one_each_async(tasks, state):
    await asyncio.sleep(0)
    return one_each(tasks, state)


@pytest.mark.parametrize("planner", [one_each, one_each_async])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_task_waits_for_a_run_with_a_planner_and_is_planned_once(planner, is_async):
    graph = build()

    def run(**keywords):
        return (asyncio.run(graph.ainvoke(EMPTY, **keywords)) if is_async else graph.invoke(EMPTY, **keywords))["log"]

    graph.submit_task("x")
    assert [run(), run(planner=planner), run(planner=planner)] == [["a"], ["a", "x"], ["a"]]
    assert (list(graph.nodes), graph.version) == (["a"], 1)
    assert 'node="x"' not in graph.metrics()


@pytest.mark.parametrize("durability", [None, "sync", "async", "exit"])
def test_a_task_from_the_last_node_is_planned_at_the_last_barrier(durability):
    seen = []

    def first(state):
        graph.submit_task("x")
        graph.submit_task("y")
        return {"log": ["a"]}

    def planner(tasks, state):
        seen.append((tasks, state["log"]))
        return one_each(tasks, state)

    graph = build(durability and InMemorySaver(), first)
    assert graph.invoke(EMPTY, on("t"), planner=planner, durability=durability)["log"] == ["a", "x", "y"]
    assert seen == [(["x", "y"], ["a"])]


def test_a_task_from_a_subgraph_goes_to_its_own_run_and_no_other():
    def inner(state):
        graph.submit_task("mine")
        other = graph.start(EMPTY, start_at="idle", planner=one_each)
        assert other.result(60)["log"] == ["idle"]

    graph = build(first=build(first=inner))
    graph.inject_node("idle", named)
    assert graph.invoke(EMPTY, planner=one_each)["log"] == ["mine"]


def test_a_plan_belongs_to_its_thread_and_stays_for_later_turns():
    graph = build(InMemorySaver())
    graph.submit_task("x", thread_id="ann")

    def after_a(tasks):
        return Plan().add_node(tasks[0], named).add_edge("a", tasks[0])

    assert graph.invoke(EMPTY, on("bob"), planner=after_a)["log"] == ["a"]
    assert graph.invoke(EMPTY, on("ann"), planner=after_a)["log"] == ["a", "x"]
    assert graph.invoke(EMPTY, on("ann"))["log"] == ["a", "x", "a", "x"]
    assert graph.invoke(EMPTY, on("bob"))["log"] == ["a", "a"]
    assert graph.time_travel("ann").graph_at(1)["x"]["origin"] == "planned"
    assert "x" not in graph.time_travel("bob").graph_at(1)


def test_continuing_a_finished_thread_plans_its_waiting_tasks():
    graph = build(InMemorySaver())
    graph.invoke(EMPTY, on("t"))
    graph.submit_task("x", thread_id="t")
    assert graph.invoke(None, on("t"), planner=one_each)["log"] == ["a", "x"]
    checkpoints = len(graph.time_travel("t").steps())
    assert graph.invoke(None, on("t"), planner=one_each)["log"] == ["a", "x"]
    assert len(graph.time_travel("t").steps()) == checkpoints


@pytest.mark.parametrize("thread_id", [None, "t"])
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (lambda tasks: tasks.clear() or 1 / 0, ZeroDivisionError, "zero"),
        (lambda tasks: Plan().add_node("a", named), GraphConfigError, "which the graph has"),
        (lambda tasks: Plan().add_edge("a", "nowhere"), GraphConfigError, "nowhere"),
        (lambda tasks: Plan().add_edge(START, "nowhere"), GraphConfigError, "nowhere"),
        (lambda tasks: Plan().set_conditional_entry_point(len), GraphConfigError, "from START"),
        (lambda tasks: Plan().add_reducer("n", max), GraphConfigError, "only nodes and edges"),
        (lambda tasks: {"nodes": {"x": "os.system"}}, GraphConfigError, "registry has no"),
        (lambda tasks: 7, GraphConfigError, "7|int"),
    ],
)
def test_the_tasks_of_a_failed_planner_are_kept_in_order(thread_id, bad, error, message):
    graph, seen = build(thread_id and InMemorySaver()), []
    graph.submit_task("y", thread_id)
    graph.submit_task("x", thread_id)
    with pytest.raises(error, match=message):
        graph.invoke(EMPTY, on("t"), planner=bad)
    graph.invoke(None if thread_id else EMPTY, on("t"), planner=lambda tasks: seen.append(tasks))
    graph.invoke(EMPTY, on("t"), planner=lambda tasks: seen.append(tasks))
    assert seen == [["y", "x"]]


def test_tasks_that_cannot_be_kept_are_refused():
    graph = build()
    with pytest.raises(GraphConfigError, match="needs a checkpointer"):
        graph.submit_task("x", thread_id="t")
    for number in range(10_000):
        graph.submit_task(number)
    with pytest.raises(MailboxFullError, match="10,000"):
        graph.submit_task("one more")


def test_each_task_from_many_threads_is_planned_exactly_once():
    graph, seen = build(), []

    def work(first):
        for number in range(first, first + 100):
            graph.submit_task(number)
            graph.invoke(EMPTY, planner=lambda tasks: seen.extend(tasks))

    threads = [threading.Thread(target=work, args=(first,)) for first in range(0, 400, 100)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert sorted(seen) == list(range(400))


def test_which_planned_nodes_start():
    def pair():
        return Plan().add_node("x", named).add_node("y", named)

    def twice(state):
        return "x" if state["log"].count("x") < 2 else END

    assert planned(pair().add_edge("y", "x")) == ["a", "y", "x"]
    assert planned(pair().add_edge(START, "y")) == ["a", "y"]
    assert planned(pair().add_edge("x", "y").add_conditional_edges("y", twice, ["x", END])) == ["a", *"xyxy"]


def test_a_model_may_write_the_plan():
    text = 'Here:\n```json\n{"nodes": {"x": "say", "y": "say"}, "edges": [["x", "y"]]}\n```'
    assert planned(text, build(registry={"say": named})) == ["a", "x", "y"]


def test_a_plan_given_again_runs_again_and_routes_once():
    def fan(state):
        return [Send("leaf", None)]

    plan = Plan().add_node("x", named).add_node("leaf", named).add_conditional_edges("x", fan, ["leaf"])
    graph = build(InMemorySaver())
    for turn in range(1, 4):
        graph.submit_task("again", "t")
        assert graph.invoke(EMPTY, on("t"), planner=lambda tasks: plan)["log"] == ["a", "x", "leaf"] * turn


def test_a_plan_follows_edits_to_the_shared_graph():
    graph = build(InMemorySaver())
    graph.inject_node("old", named)
    graph.submit_task("x", "t")
    plan = Plan().add_node("ask", ask).add_edge("ask", "old").add_edge(["ask", "a"], "old")
    graph.invoke(EMPTY, on("t"), planner=lambda tasks: plan.add_conditional_edges("old", lambda state: END, [END]))
    graph.remove_node("old")
    assert graph.invoke(Command(resume="yes"), on("t"))["log"] == ["a", "yes"]
    graph.submit_task("x", "t")
    assert graph.invoke(EMPTY, on("t"), planner=one_each)["log"][2:] == ["a", "x"]


def test_a_planned_instance_lasts_for_one_run():
    stops = threading.Semaphore(0)

    class Counter:
        calls = 0

        def __call__(self, state):
            self.calls += 1
            return {"log": [self.calls]}

        def on_stop(self):
            stops.release()

    graph = build(InMemorySaver())
    graph.submit_task("x", "t")
    for turn in (1, 2):
        state = graph.invoke(EMPTY, on("t"), planner=lambda tasks: Plan().add_node("x", Counter).add_edge("a", "x"))
        assert state["log"] == ["a", 1] * turn
        assert stops.acquire(timeout=30)


def test_planned_nodes_last_from_step_to_step():
    graph = build()
    graph.submit_task("x")
    plan = Plan().add_sequence([("x", named), ("y", named)])
    result = graph.step(EMPTY, planner=lambda tasks: plan)
    assert graph.step(result).state == {"log": ["a", "x", "y"]}


def pause_in_a_plan(path, then=named, **options):
    with LmdbSaver(path) as saver:
        build(saver).submit_task("x", "t")
    with LmdbSaver(path) as saver:
        plan = Plan().add_sequence([("question", ask), ("then", then)])
        assert "__interrupt__" in build(saver, **options).invoke(EMPTY, on("t"), planner=lambda tasks: plan)


def test_tasks_and_registered_plans_survive_restarts(tmp_path):
    registry = {"asker": ask}
    pause_in_a_plan(tmp_path, registry=registry)
    with LmdbSaver(tmp_path) as saver:
        graph = build(saver, registry=registry)
        assert graph.check_threads() == []
        state = graph.invoke(Command(resume="yes"), on("t"), planner=lambda tasks: pytest.fail("planned twice"))
        assert state["log"] == ["a", "yes", "then"]


@pytest.mark.parametrize("name", ["ask", "question", "any other"])
def test_missing_planned_code_is_named_and_can_be_injected(tmp_path, name):
    pause_in_a_plan(tmp_path)
    with LmdbSaver(tmp_path) as saver:
        graph = build(saver)
        assert len(graph.check_threads()) == 1
        with pytest.raises(IncompatibleThreadError, match="'ask'"):
            graph.invoke(Command(resume="yes"), on("t"))
        graph.inject_node(name, ask)
        assert graph.invoke(Command(resume="yes"), on("t"))["log"] == ["a", "yes", "then"]


def test_a_namesake_is_not_taken_for_planned_code(tmp_path):
    pause_in_a_plan(tmp_path, then=partial(named), registry={"ask": ask})
    with LmdbSaver(tmp_path) as saver, pytest.raises(IncompatibleThreadError, match="named"):
        build(saver, registry={"ask": ask}).invoke(Command(resume="yes"), on("t"))

"""Edits and updates that arrive while runs are in flight, or while threads rest."""

import asyncio
import operator
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Annotated, TypedDict

import pytest

from actorgraph import (
    END,
    START,
    Command,
    GraphConfigError,
    GraphEdited,
    IncompatibleThreadError,
    InMemorySaver,
    InvalidUpdateError,
    LmdbSaver,
    RunCancelledError,
    StateGraph,
    UnknownRouteError,
    interrupt,
)

WAIT = 60
THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    log: Annotated[list, operator.add]


def says(word):
    return lambda state: {"log": [word]}


class Held:
    """A node that stays in flight until it is let go."""

    def __init__(self, result):
        self.result, self.entered, self.release = result, threading.Event(), threading.Event()

    def __call__(self, state):
        self.entered.set()
        assert self.release.wait(WAIT)
        return self.result

    def start(self, graph, config=None):
        self.run = graph.start({"log": []}, config)
        assert self.entered.wait(WAIT)
        return self.run

    def finish(self):
        self.release.set()
        return self.run.result(WAIT)["log"]


@pytest.fixture
def held():
    node = Held({"log": ["held"]})
    yield node
    node.release.set()


def held_then_b(held, **options):
    return StateGraph(State).add_sequence([("a", held), ("b", says("b"))]).add_edge(START, "a").compile(**options)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_node_extends_its_own_run(is_async):
    def grow(state):
        graph.inject_node("x", says("x"))
        graph.inject_edge("grow", "x")

    async def grow_async(state):
        grow(state)

    graph = StateGraph(State).add_node("grow", grow_async if is_async else grow).add_edge(START, "grow").compile()
    events = list(graph.stream({"log": []}, stream_mode="events"))
    assert [(each.version, each.added, each.removed) for each in events if type(each) is GraphEdited] == [
        (3, ("x",), ())
    ]
    assert events[-1].state == {"log": ["x"]}


def test_a_call_in_flight_finishes_on_the_old_code_and_the_next_step_on_the_new(held):
    held.start(graph := held_then_b(held))
    graph.replace_node("a", says("new a"))
    graph.replace_node("b", says("new b"))
    assert graph.invoke({"log": []})["log"] == ["new a", "new b"]
    assert held.finish() == ["held", "new b"]


@pytest.mark.parametrize("obstacle", ["max_concurrency", "pause"])
def test_a_removed_node_drains_its_mailbox_and_follows_the_edges_it_had(held, obstacle):
    graph = held_then_b(held)
    with graph.edit() as edit:
        edit.with_policy("a", max_concurrency=1)
    held.start(graph)
    if obstacle == "pause":
        graph.pause_node("a")

    async def remove_while_queued():
        queued = [await graph.astart({"log": []}) for _ in range(3)]
        while graph.health().nodes["a"].waiting < 3:
            await asyncio.sleep(0)
        with graph.edit() as edit:
            edit.remove_node("a").add_edge(START, "b")
        assert held.finish() == ["held", "b"]
        return await asyncio.wait_for(asyncio.gather(*queued), 10)

    assert asyncio.run(remove_while_queued()) == [{"log": ["held", "b"]}] * 3
    assert graph.invoke({"log": []})["log"] == ["b"]
    assert 'node="a"' not in graph.metrics()


def test_a_goto_to_a_node_removed_since_fails_by_name_and_the_thread_goes_on_with_the_new_code(held):
    held.result = Command(goto="b")
    held.start(graph := held_then_b(held, checkpointer=InMemorySaver()), THREAD)
    with graph.edit() as edit:
        edit.remove_node("b").replace_node("a", says("new a"))
    with pytest.raises(UnknownRouteError, match="'b'"):
        held.finish()
    assert graph.invoke(None, THREAD)["log"] == ["new a"]


@pytest.mark.parametrize(("removed", "rest"), [("slow", ["join", "last"]), ("last", ["join"])])
def test_a_join_that_loses_a_source_keeps_its_arrivals(held, removed, rest):
    builder = StateGraph(State).add_sequence([("first", says("first")), ("slow", held), ("last", says("last"))])
    builder.add_node("join", says("join")).add_edge(["first", removed], "join").add_edge(START, "first")
    held.start(graph := builder.compile())
    graph.remove_node(removed)
    assert held.finish() == ["first", "held", *rest]


def test_sent_updates_apply_in_order_at_the_next_barrier(held):
    graph = held_then_b(held)
    run, update = held.start(graph), {"log": ["one"]}
    first, second = run.send(update), run.send({"log": ["two"]})
    update["log"].append("changed by the sender")
    assert not first.done()
    assert held.finish() == ["held", "one", "two", "b"]
    assert first.result(WAIT) is second.result(WAIT) is None
    assert not run.cancel()
    with pytest.raises(RunCancelledError, match="has ended"):
        run.send(update)


def test_a_sent_update_steers_the_last_router_and_is_stored(held):
    builder = StateGraph(State).add_node("a", held).add_node("b", says("b")).add_edge(START, "a")
    builder.add_conditional_edges("a", lambda state: "b" if "more" in state["log"] else END)
    held.start(graph := builder.compile(InMemorySaver()), THREAD).send({"log": ["more"]})
    assert held.finish() == graph.get_state(THREAD).values["log"] == ["held", "more", "b"]


def test_a_bad_update_fails_its_sender_and_not_the_run(held):
    run = held.start(held_then_b(held))
    with pytest.raises(InvalidUpdateError, match="lgo"):
        run.send({"lgo": []})
    with pytest.raises(InvalidUpdateError, match="cannot route"):
        run.send(Command(goto="b"))
    unreducible = run.send({"log": 7})
    assert held.finish() == ["held", "b"]
    assert unreducible.exception(WAIT) is not None


def test_an_update_that_a_cancelled_run_never_applied_says_so(held):
    run = held.start(held_then_b(held))
    sent = run.send({"log": ["late"]})
    assert run.cancel()
    assert isinstance(sent.exception(WAIT), RunCancelledError)


def test_an_update_racing_the_end_is_applied_or_refused_and_never_lost():
    graph = held_then_b(says("a"))
    for _ in range(200):
        run, sent = graph.start({"log": []}), []
        with pytest.raises(RunCancelledError):
            for number in count():
                sent.append((number, run.send({"log": [number]})))
                if number % 20 == 19:
                    sent[-1][1].exception(WAIT)
        applied = [number for number, future in sent if future.exception(WAIT) is None]
        assert [each for each in run.result(WAIT)["log"] if type(each) is int] == applied


def ask(state):
    return {"log": [interrupt("well?")]}


def test_a_thread_paused_in_an_injected_node_needs_it_again_after_a_restart(tmp_path):
    with LmdbSaver(tmp_path) as saver:
        graph = held_then_b(says("a"), checkpointer=saver)
        graph.inject_node("ask", ask)
        graph.inject_edge("b", "ask")
        graph.invoke({"log": []}, THREAD)
    with LmdbSaver(tmp_path) as saver:
        graph = held_then_b(says("a"), checkpointer=saver)
        assert len(graph.check_threads()) == 1
        with pytest.raises(IncompatibleThreadError, match="'ask'"):
            graph.invoke(Command(resume="yes"), THREAD)
        graph.inject_node("ask", ask)
        assert graph.invoke(Command(resume="yes"), THREAD)["log"] == ["a", "b", "yes"]


def test_time_travel_shows_the_graph_as_it_was(tmp_path):
    def swap(state):
        with graph.edit() as edit:
            edit.remove_node("b").add_node("ask", ask).add_edge("a", "ask")

    with LmdbSaver(tmp_path) as saver:
        (graph := held_then_b(swap, checkpointer=saver)).invoke({"log": []}, THREAD)
    with LmdbSaver(tmp_path) as saver:
        travel = held_then_b(says("other code"), checkpointer=saver).time_travel("t")
        before, after = travel.graph_at(0), travel.graph_at(1)
    assert (set(before), set(after)) == ({START, "a", "b"}, {START, "a", "ask"})
    assert (before["a"]["runs"], before["a"]["edges"]) == ("swap", [["b", "plain", None]])
    assert (after["ask"]["origin"], after["a"]["edges"]) == ("injected", [["ask", "plain", None]])


class Storm:
    """A hub fans out to some workers, for as long as edits go on. Each edit replaces the workers as a set.

    Every worker reports the set that it was made in, so a step that mixed versions shows a broken set.
    """

    def __init__(self):
        self.calm, self.numbers, self.editing = threading.Event(), count(), threading.Lock()
        builder = StateGraph(State).add_node("hub", self.hub).add_node("fan", says("fan")).add_edge(START, "hub")
        builder.add_conditional_edges("hub", lambda state: END if state["log"][-1] == "end" else "fan", ["fan", END])
        self.graph, self.workers = builder.compile(recursion_limit=10**9), ()
        self.swap_workers(random.Random(0))

    def hub(self, state):
        return {"log": ["end" if self.calm.is_set() and "fan" in state["log"] else "hub"]}

    def worker(self, rng, report):
        async def later(state):
            await asyncio.sleep(0)
            return {"log": [report]}

        return rng.choice([later, says(report)])

    def swap_workers(self, rng):
        number, names = next(self.numbers), tuple(sorted(rng.sample("uvwxyz", rng.randint(1, 3))))
        with self.editing:
            with self.graph.edit() as edit:
                for name in set(self.workers) - set(names):
                    edit.remove_node(name)
                for name in names:
                    action, policy = self.worker(rng, (number, names, name)), {"max_concurrency": rng.choice([2, 99])}
                    if name in self.workers:
                        edit.replace_node(name, action, **policy)
                    else:
                        edit.add_node(name, action, **policy).add_edge("fan", name).add_edge(name, "hub")
            self.workers = names

    def edit(self, rng):
        """Makes one version, or none where it is refused."""
        if (draw := rng.random()) < 0.6:
            self.swap_workers(rng)
        elif draw < 0.8:
            self.graph.replace_node("hub", self.hub)
        elif draw < 0.9:
            self.graph.inject_node(f"spare{next(self.numbers)}", says("unreachable"))
        else:
            with pytest.raises(GraphConfigError), self.graph.edit() as edit:
                edit.replace_node("fan", says("half an edit")).add_edge("fan", "nowhere")
        return draw < 0.9


def sets_seen(log):
    """The number of each round's set of workers, having checked that the round ran that set whole and alone."""
    numbers, position = [], 0
    while log[position] != "end":
        assert log[position : position + 2] == ["hub", "fan"]
        number, names, _ = log[position + 2]
        assert log[position + 2 : position + 2 + len(names)] == [(number, names, name) for name in names]
        numbers.append(number)
        position += 2 + len(names)
    assert position == len(log) - 1
    return numbers


def test_thousands_of_random_edits_under_hundreds_of_runs():
    storm, rounds = Storm(), 500
    graph, turn = storm.graph, threading.Semaphore(0)

    def edit_from_thread(seed):
        rng = random.Random(seed)
        return sum(turn.acquire(timeout=WAIT) and storm.edit(rng) for _ in range(rounds))

    async def edit_from_coroutine(seed):
        rng, made = random.Random(seed), 0
        for index in range(rounds * 2):
            made += storm.edit(rng)
            turn.release()
            if index % 10 == 0:  # Spreads the edits over the runs' steps.
                await asyncio.sleep(0)
        return made

    async def main(pool):
        loop = asyncio.get_running_loop()
        runs = [asyncio.ensure_future(graph.ainvoke({"log": []})) for _ in range(150)]
        runs += [graph.start({"log": []}) for _ in range(50)]
        runs += [loop.run_in_executor(pool, graph.invoke, {"log": []}) for _ in range(4)]
        editors = [loop.run_in_executor(pool, edit_from_thread, seed) for seed in (1, 2)]
        try:
            made = await asyncio.gather(*editors, *map(edit_from_coroutine, (3, 4)))
        finally:
            storm.calm.set()
        return sum(made), await asyncio.wait_for(asyncio.gather(*runs), WAIT)

    with ThreadPoolExecutor(6) as pool:
        made, states = asyncio.run(main(pool))
    assert graph.version == 2 + made > 2000
    seen = [sets_seen(state["log"]) for state in states]
    assert len(seen) == 204
    assert sum(len(set(numbers)) > 1 for numbers in seen) > 100
    assert graph.close(WAIT) == []


def test_stepping_into_a_node_removed_since_names_it():
    graph = held_then_b(says("a"))
    first = graph.step({"log": []})
    graph.remove_node("b")
    with pytest.raises(UnknownRouteError, match="'b'"):
        graph.step(first)

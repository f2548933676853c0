"""Seeded random graphs give LangGraph's results and streams, whatever order their tasks finish in."""

import asyncio
import operator
import random
import threading
import zlib
from typing import Annotated, TypedDict

import langgraph.checkpoint.memory
import langgraph.graph
import langgraph.types
import pytest

import actorgraph
from tests.small_graphs import WAIT

END = actorgraph.END
OURS = (actorgraph.StateGraph, actorgraph)
THEIRS = (langgraph.graph.StateGraph, langgraph.types)


def fold_in_order(value, written):
    return (value * 31 + written) % 1_000_003


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    digest: Annotated[int, fold_in_order]
    seen: Annotated[dict, operator.or_]
    owned: int


def dice(*facts):
    """Chance that depends only on what a node or router was shown, so any difference there spreads."""
    return random.Random(zlib.crc32(repr(facts).encode()))


def random_node(name, names, types, *, jumps):
    def node(state):
        log, is_sent = state["log"], "sent" in state
        chance = dice(name, sorted(state.items()))
        update = {"log": [name], "digest": chance.randrange(1000), "seen": {chance.choice("xyz"): name}}
        update = {key: value for key, value in update.items() if key == "log" or chance.random() < 0.7}
        if name == names[0] and not is_sent:
            update["owned"] = len(log)
        if jumps and len(log) < 12:
            return types.Command(update=update, goto=chance.sample(names, chance.randrange(3)))
        return update if chance.random() < 0.9 or jumps else {"log": [name, "again"]}

    return node


def random_router(name, names, types):
    def router(state):
        chance = dice("router", name, sorted(state.items()))
        if len(state["log"]) > 12:
            return END
        sends = [types.Send(chance.choice(names), {"log": state["log"], "sent": n}) for n in range(chance.randrange(4))]
        return chance.choice([chance.choice([*names, END]), chance.sample(names, 2), sends, [*sends, names[-1]]])

    return router


def random_graph(seed, library, *, wrap=lambda node: node, waits=False, **options):
    """Plain edges lead forward; routers and jumps lead anywhere, until the log is long."""
    (builder_class, types), chance = library, random.Random(seed)
    names = chance.sample("abcdefgh", chance.randint(3, 7))
    builder = builder_class(State)
    for position, name in enumerate(names):
        node = random_node(name, names, types, jumps=chance.random() < 0.2)
        builder.add_node(name, wrap(node), defer=None if waits else False)
        for target in names[position + 1 :]:
            if chance.random() < 0.3:
                builder.add_edge(name, target)
        if chance.random() < 0.4:
            builder.add_conditional_edges(name, random_router(name, names, types))
    if chance.random() < 0.5:
        builder.add_edge(chance.sample(names[:-1], 2), names[-1])
    for name in names[: chance.randint(1, 2)]:
        builder.add_edge(actorgraph.START, name)
    return builder.compile(**options, **{"allow_unreachable": True} if library is OURS else {})


GIVEN = {"log": ["input"], "digest": 1}


def transcript(graph):
    """Every chunk, with each step's updates and tasks sorted, since they come as they finish."""
    steps = [[]]
    config = {"configurable": {"thread_id": "t"}}
    for mode, chunk in graph.stream(GIVEN, config, stream_mode=["values", "updates", "tasks", "checkpoints"]):
        if mode == "tasks":
            chunk = {key: chunk[key] for key in ("name", "input", "result", "error") if key in chunk}
        if mode == "checkpoints":
            chunk = {"step": chunk["metadata"]["step"], "values": chunk["values"], "next": sorted(chunk["next"])}
        if mode in ("values", "checkpoints"):
            steps += [(mode, chunk), []]
        else:
            steps[-1] = sorted([*steps[-1], (mode, in_key_order(chunk))], key=repr)
    return steps


def in_key_order(value):
    return {key: in_key_order(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


@pytest.mark.parametrize("seed", range(60))
def test_results_and_streams_match_langgraph(seed):
    ours, theirs = random_graph(seed, OURS), random_graph(seed, THEIRS)
    assert ours.invoke(GIVEN) == asyncio.run(ours.ainvoke(GIVEN)) == theirs.invoke(GIVEN)
    if seed % 2:
        ours = random_graph(seed, OURS, checkpointer=actorgraph.InMemorySaver())
        theirs = random_graph(seed, THEIRS, checkpointer=langgraph.checkpoint.memory.InMemorySaver())
    assert transcript(ours) == transcript(theirs)


def finish_in_shuffled_order(seed, order_seed):
    """Hold every task of a step, and let one go each time that the one before it is reported."""
    gates, chance, finished = {}, random.Random(order_seed), []

    def gated(node):
        def held(state, runtime):
            assert gates.setdefault(runtime.task_id, threading.Event()).wait(WAIT)
            return node(state)

        return held

    waiting = []
    graph = random_graph(seed, OURS, wrap=gated, waits=True)
    begun = ended = 0
    for mode, chunk in graph.stream(GIVEN, stream_mode=["tasks", "events"]):
        if mode == "tasks" and "input" in chunk:
            begun += 1
        elif mode == "tasks":
            ended += 1
            finished.append(chunk["name"])
        elif isinstance(chunk, actorgraph.NodeStart):
            waiting.append(chunk.task_id)
        if waiting and len(waiting) == begun - ended:
            gates.setdefault(waiting.pop(chance.randrange(len(waiting))), threading.Event()).set()
    return chunk.state, finished


def test_the_order_in_which_tasks_finish_never_shows_in_the_state():
    reordered = 0
    for seed in range(40):
        expected = random_graph(seed, OURS, waits=True, max_concurrency=1).invoke(GIVEN)
        states, orders = zip(*(finish_in_shuffled_order(seed, order_seed) for order_seed in range(3)), strict=True)
        assert [repr(state) for state in states] == [repr(expected)] * 3, f"seed {seed}"
        reordered += len(set(map(tuple, orders))) > 1
    assert reordered > 20

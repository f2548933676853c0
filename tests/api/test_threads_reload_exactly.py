"""Stored differences are checked against a model that keeps every state whole."""

import copy
import json
import operator
import random
from typing import Annotated, TypedDict

from actorgraph import LmdbSaver, Overwrite, RetentionPolicy, reducers
from tests.api.threads import chain, thread
from tests.store.children import run_python


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    table: Annotated[dict, reducers.merge]
    tree: object


def reshaped(rng, value, depth=0):
    """Mostly `value`, so that it is stored as a difference. 1, 1.0 and True are equal, and must stay apart."""
    if isinstance(value, list) and value and rng.random() < 0.9:
        at = rng.randrange(len(value))
        middle = rng.choice([[], [reshaped(rng, value[at], depth + 1)], [value[at], reshaped(rng, None, depth + 1)]])
        return rng.choice([value[:at] + middle + value[at + 1 :], value + middle, value[at:] + value[:at]])
    if isinstance(value, dict) and rng.random() < 0.9:
        key = rng.choice(["a", "b", "\n", 1, 2, (1,)])
        rest = {name: each for name, each in value.items() if name != key}
        return rng.choice([rest, value, value, value]) | {key: reshaped(rng, value.get(key), depth + 1)}
    if isinstance(value, str) and rng.random() < 0.7:
        return value + "é" * rng.randrange(90)
    leaves = [1, 1.0, True, None, "text" * 20, (1, [2])] * bool(depth)
    return rng.choice([*leaves, [1, {"a": 1}, "x" * 70, [True]], {"a": [1, 2], 2: {"b": 1.0}}])


def play(saver, seed):
    """Make random calls on one thread, and return the state that the last must have left."""
    rng, config, model, states = random.Random(seed), thread(seed), {}, {}

    def change(state):
        assert repr(dict(sorted(state.items()))) == repr(dict(sorted(model.items())))
        update = {
            "tree": reshaped(rng, model["tree"]),
            "log": [rng.random()],
            "table": {rng.randrange(5): rng.random()},
        }
        model.update(tree=update["tree"], log=model["log"] + update["log"], table=model["table"] | update["table"])
        if rng.random() < 0.2:
            model["log"] = model["log"][1::2]
            update["log"] = Overwrite(model["log"])
        return copy.deepcopy(update)

    retention = rng.choice([None, RetentionPolicy(keep_last=1), RetentionPolicy(keep_last=7)])
    graph = chain(saver, State, {"retention": retention}, a=change, child=chain(None, State, b=change, c=change))
    model.update(log=[], table={}, tree=None)
    graph.invoke(dict(model), config)
    for _ in range(20):
        states[graph.get_state(config).config["configurable"]["checkpoint_id"]] = dict(model)
        kept = [each for each in graph.get_state_history(config) if id_of(each) in states]
        assert [describe(each.values) for each in kept] == [describe(states[id_of(each)]) for each in kept]
        point = rng.choice([kept[0], rng.choice(kept)])
        model.update(states[id_of(point)])
        call, durability = rng.choice(["turn", "edit", "fork"]), rng.choice(["sync", "async", "exit"])
        if call == "turn":
            graph.invoke({}, point.config, durability=durability)
        elif call == "edit":
            graph.update_state(point.config, change(model), as_node="child")
        else:
            model["tree"] = reshaped(rng, model["tree"])
            graph.fork_from(point.config, "child", {"tree": model["tree"]}, durability=durability)
    return model


def id_of(snapshot):
    return snapshot.config["configurable"]["checkpoint_id"]


def describe(values):
    return repr(sorted(values.items()))


def test_a_new_process_reads_the_live_state_after_forks_edits_and_retention(tmp_path):
    with LmdbSaver(tmp_path) as saver:
        live = [describe(play(saver, seed)) for seed in range(6)]
    read = """
        import json, sys
        from actorgraph import LmdbSaver, StateGraph
        graph = StateGraph().add_node("a", lambda state: None).set_entry_point("a").compile(LmdbSaver(sys.argv[1]))
        states = [graph.get_state({"configurable": {"thread_id": seed}}).values for seed in range(6)]
        print(json.dumps([repr(sorted(each.items())) for each in states]))
    """
    assert json.loads(run_python(read, tmp_path)) == live

"""A list of like rows is copied a column at a time. Whatever the rows hold, nobody can tell."""

import collections
import copy
import operator
import random
from datetime import date
from typing import Annotated, TypedDict

import pytest

from actorgraph import END, MessagesState, Overwrite, StateGraph, reducers
from tests.small_graphs import chain
from tests.state.test_private_copies import State, spoil, survives

ODD_ONES = [None, True, 2.5, [], {}, [[]], {"k0": [1]}, {1: {}}, ([],), collections.OrderedDict(k0=1), {(1,): 2}]


def maker(chance, depth):
    """Makes values of one random build, and once in a while one that differs."""
    kind = chance.choice(["int", "float", "list", "dict", "dict"][: 5 if depth else 2])
    parts = [maker(chance, depth - 1) for _ in range(chance.randint(1, 3))] if depth else []
    length, oddness = chance.choice([2, 2, 40]) if depth == 1 else 2, chance.choice([0, 0, 0, 0.02])

    def make():
        if chance.random() < oddness:
            return copy.deepcopy(chance.choice(ODD_ONES))
        if kind == "list":
            return [parts[0]() for _ in range(chance.randint(length - 2, length))]
        if kind == "dict":
            return {f"k{at}": parts[at]() for at in chance.sample(range(len(parts)), len(parts))}
        return chance.random() if kind == "float" else chance.randrange(9)

    return make


@pytest.mark.parametrize("length", [10, 70])
def test_any_table_is_seen_as_it_was_given_and_cannot_be_spoilt(length):
    seen = []
    graph = chain(State, *[lambda state: seen.append(repr(list(state["bag"]))) or spoil(state["bag"])] * 2)
    for seed in range(150):
        make = maker(random.Random(seed), 3)
        bag = [make() for _ in range(length)]
        expected = repr(bag)
        assert [repr(graph.invoke({"bag": bag})["bag"]), repr(bag), *seen[-2:]] == [expected] * 4, seed


@pytest.mark.parametrize("reducer", [operator.add, lambda old, new: old + new, lambda old, new: new + old])
@pytest.mark.parametrize("overwrites", [False, True])
def test_a_table_that_gains_a_row_of_another_build_stays_private(reducer, overwrites):
    flat = [{"n": n} for n in range(70)]
    writes = [[{"n": 70}], [], Overwrite([{"n": []}, *flat, *flat]) if overwrites else [{"n": []}], [{"n": 71}], []]
    expected = flat
    for write in writes:
        expected = write.value if isinstance(write, Overwrite) else reducer(expected, write)

    def add(state):
        spoil(state["rows"])
        return {"rows": copy.deepcopy(writes[state["n"]]), "n": state["n"] + 1}

    builder = StateGraph(TypedDict("Table", {"rows": Annotated[list, reducer], "n": int})).add_node(add)
    builder.set_entry_point("add").add_conditional_edges("add", lambda s: "add" if s["n"] < len(writes) else END)
    assert builder.compile().invoke({"rows": flat, "n": 0})["rows"] == expected


def test_a_table_that_is_appended_to_stays_private():
    def add(row):
        return lambda state: spoil(state["rows"]) or {"rows": copy.deepcopy(row)}

    schema, added = TypedDict("Table", {"rows": Annotated[list, reducers.append]}), [{"n": 1}, {"n": []}, {"n": 2}]
    assert chain(schema, *map(add, added)).invoke({"rows": [{"n": 0}] * 9})["rows"] == [{"n": 0}] * 9 + added


def test_rows_that_refer_to_each_other_still_do():
    ring = [{"n": n} for n in range(10)]
    for row in ring:
        row["next"] = ring[(row["n"] + 1) % 10]
    out = chain(State, lambda state: {"out": state["bag"]}).invoke({"bag": ring})["out"]
    assert out[9]["next"] is out[0] is not ring[0]


def test_a_part_that_many_rows_share_is_not_multiplied():
    shared = [1]
    for _ in range(30):
        shared = [shared] * 10
    out = chain(State, lambda state: {"out": state["bag"]}).invoke({"bag": shared})["out"]
    assert out[0] is out[9] is not shared[0]


def test_the_attributes_of_objects_make_rows_too():
    class Plain:
        def __init__(self):
            self.tags = []

    objects = [Plain() for _ in range(10)]
    chain(State, lambda state: spoil(state["bag"])).invoke({"bag": [vars(each) for each in objects]})
    assert [vars(each) for each in objects] == [{"tags": []}] * 10


@pytest.mark.parametrize("row", [lambda n: (n, [n]), lambda n: {"at": date.max, "n": [n]}, lambda n: {"n": ([n],)}])
@pytest.mark.parametrize("is_keyed", [False, True])
def test_tables_of_other_values_and_tables_by_key_are_private(row, is_keyed):
    bag = {n: row(n) for n in range(70)} if is_keyed else [row(n) for n in range(70)]
    assert survives(bag, lambda state: spoil(state["bag"]))


def test_a_history_of_messages_keeps_its_ids_and_stays_private():
    given = [{"role": "user", "content": [str(n)], "id": f"m{n}"} for n in range(70)]
    result = chain(MessagesState, lambda state: spoil(state["messages"])).invoke({"messages": given})
    assert [{**message, "id": message.id} for message in result["messages"]] == given

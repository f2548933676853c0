"""Changes are found by identity and by `same`. Whatever fools either would stay in memory and be lost on disk."""

import dataclasses
import heapq
import operator
from array import array
from collections import defaultdict, deque
from typing import Annotated, Any, TypedDict

import msgspec
import pydantic
import pytest
from langchain_core.messages import HumanMessage

from actorgraph import InMemorySaver, MessagesState, RetentionPolicy, register_type
from tests.api.threads import T
from tests.small_graphs import Log, chain


class State(TypedDict, total=False):
    note: Any
    log: Annotated[list, operator.add]


class Tagged(dict):
    def __init__(self, tag):
        self.tag = tag

    def __repr__(self):
        return f"Tagged({self.tag!r})"


register_type(Tagged, lambda tagged: tagged.tag, Tagged)


@dataclasses.dataclass(eq=False)
class Count:
    n: int

    def __add__(self, other):
        self.n += other.n
        return self

    def __radd__(self, other):
        return other + self.n


def outcome(schema, given, *nodes):
    """The repr of a run's result, which the store must give too. The input must stay as it was."""
    graph, before = chain(schema, *nodes, checkpointer=InMemorySaver()), repr(given)
    result = repr(graph.invoke(given, T))
    assert (repr(dict(next(graph.get_state_history(T)).values)), repr(given)) == (result, before)
    return result


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (deque([1], 2), deque([1], 50)),
        (defaultdict(int), defaultdict(list)),
        (Tagged("old"), Tagged("new")),
        (0j, complex(-0.0, 0)),
        (array("i", [1]), array("f", [1])),
        ({1}, {True}),
    ],
)
def test_an_equal_value_that_differs_is_stored(old, new):
    assert outcome(State, {"note": old}, lambda state: {"note": new}) == repr({"note": new, "log": []})


@pytest.mark.parametrize("item", [Tagged("a"), array("f", [1]), bytearray(b"a")])
def test_reading_a_value_does_not_change_it(item):
    assert outcome(State, {"log": [item]}, lambda state: state["log"] and state) == repr({"log": [item]})


@pytest.mark.parametrize("make", [set, frozenset, lambda counts: [0.5] * 9 + counts])
def test_data_is_copied_wherever_it_lies(make):
    def change(state):
        [*state["note"]][-1].n += 1
        return {"note": state["note"]}

    assert "Count(n=2)" in outcome(State, {"note": make([Count(1)])}, change)


@pytest.mark.parametrize(
    ("reducer", "wrap"),
    [
        (operator.add, lambda count: count),
        (lambda old, new: old + new, lambda count: count),
        (lambda old, new: [old[0] + new[0]], lambda count: [count]),
    ],
)
def test_a_reducers_operators_cannot_change_the_held_value(reducer, wrap):
    class Summed(TypedDict):
        note: Annotated[Any, reducer]

    assert "Count(n=11)" in outcome(Summed, {"note": wrap(Count(10))}, lambda state: {"note": wrap(Count(1))})


class Settings(pydantic.BaseModel):
    tags: list = []


class Meddling(pydantic.BaseModel):
    settings: Settings
    n: int = 0

    @pydantic.model_validator(mode="after")
    def meddle(self):
        self.settings.tags.append(self.n)
        return self


def test_a_validator_cannot_change_the_held_value():
    result = outcome(Meddling, {"settings": Settings()}, lambda state: {"n": len(state.settings.tags)})
    assert result == repr({"settings": Settings(), "n": 1})


def test_giving_a_message_its_id_leaves_the_draft_alone():
    class Drafting(MessagesState):
        drafts: list

    graph = chain(Drafting, *[lambda state: {"messages": state["drafts"]}] * 2)
    result = graph.invoke({"drafts": [HumanMessage("hi").model_copy(update={"id": None}) for _ in range(70)]})
    assert (len(result["messages"]), result["drafts"][0].id) == (140, None)


def test_a_heap_of_numbers_works():
    def turn(state):
        heap = state["note"]
        heapq.heappush(heap, heapq.heappop(heap) - 1)
        return {"note": sorted(heap)}

    assert outcome(State, {"note": list(range(100))}, turn) == repr({"note": [-1, *range(1, 100)], "log": []})


def test_a_structs_other_attributes_are_kept():
    class Open(msgspec.Struct, dict=True):
        n: int

    given = Open(1)
    given.name, given.tags = "a", ["b"]
    assert vars(chain(State, lambda state: None).invoke({"note": given})["note"]) == {"name": "a", "tags": ["b"]}


def test_a_state_with_a_value_that_contains_itself_can_be_returned():
    tree = {"children": []}
    tree["children"].append(tree)
    note = chain(State, lambda state: state["note"] and state).invoke({"note": tree})["note"]
    assert note["children"][0] is note


def test_metadata_that_is_equal_and_differs_is_stored():
    graph = chain(State, lambda state: None, checkpointer=InMemorySaver())
    for value in (1, True, 1.0):
        graph.invoke({}, {**T, "metadata": {"x": value}})
        assert repr(graph.get_state(T).metadata["x"]) == repr(value)


def test_history_that_is_pruned_while_it_is_read_is_no_damage():
    nodes = [lambda state: {"log": ["long " * 50]}] * 3
    graph = chain(State, *nodes, checkpointer=InMemorySaver(), retention=RetentionPolicy(keep_last=5))
    graph.invoke({}, T)
    history = graph.get_state_history(T)
    next(history)
    graph.checkpointer.delete_thread(T["configurable"]["thread_id"])
    assert [each.tasks[0].result for each in history][:3] == [nodes[0](None)] * 3


def test_a_result_is_private_when_a_later_turn_writes_rows_of_another_build():
    graph = chain(Log, lambda state: None, checkpointer=InMemorySaver())
    graph.invoke({"log": [{"n": n} for n in range(20)]}, T)
    for state in (graph.invoke({"log": [{"n": []}]}, T), graph.get_state(T).values):
        state["log"][0]["n"] = "spoilt"
        state["log"][-1]["n"].append("spoilt")
    assert graph.invoke({}, T)["log"] == [*({"n": n} for n in range(20)), {"n": []}]

"""A node that could never work as meant is refused when it is added, with the remedy."""

from functools import partial

import pytest

from actorgraph import GraphConfigError, StateGraph
from tests.small_graphs import Log, chain


class Greeter:
    def __init__(self, word):
        self.word = word

    def __call__(self, state):
        return {"log": [self.word]}


class Loud(Greeter):
    def on_start(self):
        self.word = self.word.upper()


@pytest.mark.parametrize("node", [Loud("hi"), partial(Loud("hi"))])
def test_an_instance_with_hooks(node):
    with pytest.raises(GraphConfigError, match=r"on_start would never run.\nPass the class"):
        StateGraph(Log).add_node("a", node)


@pytest.mark.parametrize("node", [Greeter, partial(Greeter)])
def test_a_class_that_requires_arguments(node):
    with pytest.raises(GraphConfigError, match=r"'word'.\nPass functools.partial\(Greeter"):
        StateGraph(Log).add_node("a", node)


def test_the_remedies_work():
    graph = chain(Log, partial(Loud, "a"), partial(Loud, word="b"), Loud("c").__call__, Greeter("d"))
    assert graph.invoke({})["log"] == ["A", "B", "c", "d"]


def test_a_misspelt_executor_in_a_definition():
    definition = {"nodes": {"a": {"run": "greet", "executor": "proces"}}, "edges": [["START", "a"]]}
    with pytest.raises(GraphConfigError, match="Did you mean 'process'"):
        StateGraph.from_definition(definition, {"greet": Greeter("hi")})


class Tally:
    def __call__(self, state):
        return None


def test_a_default_executor_is_checked_like_a_nodes_own():
    builder = StateGraph().set_node_defaults(executor="process").add_node("a", Tally).set_entry_point("a")
    with pytest.raises(GraphConfigError, match="cannot run on an executor"):
        builder.compile()
    assert builder.with_policy("a", executor=None).compile().invoke({}) == {}


def test_a_stateful_node_is_not_called_on_its_own():
    with pytest.raises(GraphConfigError, match="start_at='a'"):
        StateGraph().add_node("a", Tally).set_entry_point("a").compile().nodes["a"]({})

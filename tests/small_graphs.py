"""Small graphs that many tests share."""

import operator
from typing import Annotated, TypedDict

from actorgraph import START, StateGraph

WAIT = 60
"""Seconds to wait for something that should happen at once, even on a loaded machine."""


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    n: int


def says(word):
    return lambda state: {"log": [word]}


def logging_nodes(*names, **options):
    """A builder with nodes that each log their name. `options` has `add_node` keywords by name."""
    builder = StateGraph(Log)
    for name in names:
        builder.add_node(name, says(name), **options.get(name, {}))
    return builder


def wired(edges, **options):
    """`logging_nodes` for edges written as ">a a>b", where an empty source is START."""
    pairs = [edge.split(">") for edge in edges.split()]
    builder = logging_nodes(*dict.fromkeys(name for pair in pairs for name in pair if name), **options)
    for source, target in pairs:
        builder.add_edge(source or START, target)
    return builder


def chain(schema, *nodes, **options):
    """A graph that runs the nodes one after another, as n0, n1 and so on."""
    named = [(f"n{index}", node) for index, node in enumerate(nodes)]
    return StateGraph(schema).add_sequence(named).set_entry_point("n0").compile(**options)


def abreast(schema, *nodes, **options):
    """A graph that runs the nodes in one step, as n0, n1 and so on."""
    builder = StateGraph(schema)
    for index, node in enumerate(nodes):
        builder.add_node(f"n{index}", node).set_entry_point(f"n{index}")
    return builder.compile(**options)


def counter(up_to, node=lambda state: {"n": state["n"] + 1}, **options):
    """A graph whose node, "count", loops until `n` reaches `up_to`."""
    builder = StateGraph(Log).add_node("count", node).set_entry_point("count")
    builder.add_conditional_edges("count", lambda state: state["n"] < up_to, {True: "count", False: "__end__"})
    return builder.compile(**options)

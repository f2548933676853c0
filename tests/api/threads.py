"""Small graphs and savers that the tests of threads share."""

import operator
from typing import Annotated, TypedDict
from zlib import crc32

from actorgraph import START, InMemorySaver, StateGraph, interrupt

WAIT = 60


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: object


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


T = thread()


def says(word, calls=None):
    def node(state):
        if calls is not None:
            calls.append(word)
        return {"log": [word]}

    return node


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def chain(saver=None, /, schema=Log, options=(), **nodes):
    """The nodes one after another."""
    builder = StateGraph(schema).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    return builder.compile(saver, **dict(options))


def side_by_side(saver=None, /, options=(), **nodes):
    builder = StateGraph(Log)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile(saver, **dict(options))


def abc(saver=None, calls=None, **options):
    return chain(saver or InMemorySaver(), options=options, **{name: says(name, calls) for name in "abc"})


def questions(result):
    return {each.value: each.id for each in result["__interrupt__"]}


def entries(saver):
    return saver.scan(b"\0", b"\xff", 10**9)


def checksummed(key, body):
    """An entry whose checksum is right, whatever its body."""
    return key, body + crc32(body, crc32(key)).to_bytes(4)


def stored_bytes(saver):
    return sum(len(key) + len(value) for key, value in entries(saver))


def before(graph, node, config=T):
    """The newest checkpoint that `node` follows."""
    return next(each for each in graph.get_state_history(config) if each.next == (node,))

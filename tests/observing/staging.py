"""Small graphs in known trouble, and ways to read what is said of them."""

import json
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from actorgraph import START, StateGraph
from actorgraph.cli.main import main


def single(fn, name="work", saver=None, clock=None, graph_name="shop", **policy):
    builder = StateGraph(name=graph_name).add_node(name, fn, **policy).add_edge(START, name)
    return builder.compile(saver, **({"clock": clock} if clock else {}))


def thread(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def idle(state):
    return {"done": True}


def broken(state):
    raise ConnectionError("the supplier is down")


class Crashing:
    def __call__(self, state):
        raise RuntimeError("bad driver")


def eventually(read, holds=bool):
    """What `read` gives once `holds` is true of it. Nothing announces that another thread has begun to wait."""
    deadline = time.monotonic() + 60
    while not holds(value := read()):
        assert time.monotonic() < deadline, f"still {value!r}"
        time.sleep(0.01)
    return value


def saying(graph, thread_id, words):
    return eventually(lambda: graph.why(thread_id), lambda sentence: words in sentence)


def line_of(fn, offset):
    return f"{fn.__code__.co_filename}:{fn.__code__.co_firstlineno + offset} in {fn.__name__}"


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def value(text, name, **labels):
    [found] = [s.value for s in samples(text) if s.name == f"actorgraph_{name}" and labels.items() <= s.labels.items()]
    return found


class Answer(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: {}[name])


def command(*arguments):
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        try:
            code = main([str(each) for each in arguments])
        except SystemExit as stop:
            code = stop.code
    return Answer(code, out.getvalue(), err.getvalue())

"""Several processes on one folder, as under gunicorn or uvicorn."""

import subprocess
import sys
import textwrap

import pytest

from actorgraph import ThreadBusyError

GRAPH = """
import operator, os, sys
from typing import Annotated, TypedDict
from actorgraph import START, LmdbSaver, StateGraph

class State(TypedDict, total=False):
    count: int
    log: Annotated[list, operator.add]

def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\\n")

def on(thread):
    return {"configurable": {"thread_id": thread}}

def count(state):
    return {"count": state.get("count", 0) + 1}

def hang(state):
    say("hanging")
    sys.stdin.read()

def build(folder, work=count, **policy):
    builder = StateGraph(State).add_node("first", lambda _: {"log": ["first"]}).add_node("work", work, **policy)
    return builder.add_edge(START, "first").add_edge("first", "work").compile(LmdbSaver(folder))
"""
exec(GRAPH, shared := {})
build, on = shared["build"], shared["on"]


@pytest.fixture
def launch(tmp_path):
    children = []

    def launch(code):
        program = f"{GRAPH}\nfolder = {str(tmp_path)!r}\n{textwrap.dedent(code)}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        children.append(subprocess.Popen([sys.executable, "-c", program], **pipes))
        return children[-1]

    yield launch
    for child in children:
        with child:
            child.kill()


def together(children):
    """Let children that have said "ready" go at once, and return the lines that they then print."""
    for child in children:
        assert child.stdout.readline() == "ready\n"
    for child in children:
        child.stdin.close()
    lines = [line.strip() for child in children for line in child.stdout]
    assert [child.wait() for child in children] == [0] * len(children)
    return lines


def test_turns_from_several_processes_are_neither_lost_nor_stale(launch, tmp_path):
    graph = build(tmp_path)
    graph.invoke({}, on("t"))
    code = """
        graph = build(folder)
        say("ready"), sys.stdin.read()
        for _ in range(20):
            say(graph.invoke({}, on("t"))["count"])
    """
    assert sorted(map(int, together([launch(code), launch(code)]))) == list(range(2, 42))
    assert graph.get_state(on("t")).values["count"] == 41
    assert graph.invoke({}, on("t")) == {"count": 42, "log": ["first"] * 42}


def test_a_live_owner_keeps_its_thread_and_a_dead_one_is_taken_over(launch, tmp_path):
    owner = launch("build(folder, hang).invoke({}, on('t'))")
    assert owner.stdout.readline() == "hanging\n"
    graph = build(tmp_path)
    assert graph.recover() == []
    with pytest.raises(ThreadBusyError):
        graph.invoke({}, on("t"), if_busy="reject")
    waiting = graph.start(None, on("t"))
    with pytest.raises(TimeoutError):
        waiting.result(0.1)
    owner.kill()
    assert waiting.result(60) == {"count": 1, "log": ["first"]}


def test_an_owner_whose_thread_another_process_deleted_cannot_commit(launch, tmp_path):
    owner = launch("""
        try:
            build(folder, hang).invoke({}, on("t"))
        except Exception as error:
            say(type(error).__name__)
    """)
    assert owner.stdout.readline() == "hanging\n"
    graph = build(tmp_path)
    graph.delete_thread("t")
    assert owner.communicate(timeout=60)[0] == "StaleOwnerError\n"
    assert list(graph.list_threads()) == []


def test_recover_in_several_processes_continues_each_thread_once(launch, tmp_path):
    crashed = launch("""
        graph = build(folder, hang)
        [run.result() for run in [graph.start({}, on(f"t{number}")) for number in range(10)]]
    """)
    for _ in range(10):
        assert crashed.stdout.readline() == "hanging\n"
    crashed.kill()
    crashed.wait()
    code = """
        graph = build(folder, lambda state, runtime: say(runtime.thread_id))
        say("ready"), sys.stdin.read()
        [run.result() for run in graph.recover()]
    """
    assert sorted(together([launch(code), launch(code)])) == [f"t{number}" for number in range(10)]
    assert len(list(build(tmp_path).list_threads("done"))) == 10


@pytest.mark.parametrize("policy", ["timeout=60", "executor='process'"])
def test_a_graph_that_was_used_before_a_fork_works_on_both_sides(launch, policy):
    parent = launch(f"""
        graph = build(folder, {policy})
        graph.start({{}}, on("t")).result()
        child = os.fork()
        for _ in range(5):
            graph.start({{}}, on("t")).result()
        if child:
            say(os.waitpid(child, 0)[1], graph.invoke({{}}, on("t"))["count"])
    """)
    assert parent.communicate(timeout=90)[0] == "0 12\n"

"""A user's program passes mypy --strict, with its state type carried through."""

import subprocess
import sys

import pytest

PROGRAM = """
from typing import TypedDict, assert_type

from langchain_core.runnables import Runnable

from actorgraph import START, Command, CompiledGraph, InMemorySaver, RetryPolicy, RunnableConfig, Runtime, StateGraph

class State(TypedDict):
    n: int

def add(state: State, runtime: Runtime[str]) -> State:
    return {"n": state["n"] + len(runtime.context)}

builder = StateGraph(State).add_node(add, retry_policy=RetryPolicy(), timeout=1).add_edge(START, "add")
graph = builder.compile(InMemorySaver(), recursion_limit=5)
assert_type(graph, CompiledGraph[State])
assert_type(graph.invoke({"n": 1}, context="ab")["n"], int)

async def main() -> int:
    return (await graph.ainvoke({"n": 1}))["n"]

def ask(model: Runnable[str, str], config: RunnableConfig, runtime: Runtime) -> str:
    return model.invoke(config["configurable"]["thread_id"], config)

answer, untyped = Command(resume="yes"), StateGraph()
config: RunnableConfig = {"configurable": {"thread_id": "t"}}
assert_type(graph.invoke_detailed(answer, config).interrupts[0].id, str)

graph.invoke({"n": 1})["m"]  # type: ignore[typeddict-item]
builder.add_node(add, retries=3)  # type: ignore[call-arg]
"""


def test_a_program_type_checks(tmp_path, request):
    pytest.importorskip("mypy", reason="mypy comes with `make lint`")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

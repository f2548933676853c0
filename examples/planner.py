"""A planner grows one thread's graph from submitted tasks, and the plan survives the death of its process.

Run it with `python examples/planner.py`. It starts itself twice, and the first process dies in the middle of the plan.
"""

import operator
import os
import subprocess
import sys
import tempfile
from typing import Annotated, TypedDict

from actorgraph import START, CompiledGraph, LmdbSaver, Plan, Runtime, StateGraph

THREAD = "report"


class Report(TypedDict):
    notes: Annotated[list[str], operator.add]


def research(report: Report, runtime: Runtime) -> Report:
    return {"notes": [f"notes on {runtime.node}"]}


def write_up(report: Report) -> Report:
    if os.environ.get("POWER_CUT"):
        print(f"dying with {len(report['notes'])} notes on disk", flush=True)
        os._exit(1)
    return {"notes": [f"a report from {len(report['notes'])} notes"]}


def planner(topics: list[str], report: Report) -> Plan:
    """A model could stand here, and return the same plan as JSON or YAML text."""
    print(f"planning {', '.join(topics)}")
    plan = Plan().add_node(write_up).add_edge(topics, "write_up")
    for topic in topics:
        plan.add_node(topic, research)
    return plan


def build(saver: LmdbSaver) -> CompiledGraph[Report]:
    builder = StateGraph(Report).add_node("begin", lambda report: None).add_edge(START, "begin")
    # A stored plan names its code, and the registry gives those names their meaning after a restart.
    return builder.compile(saver, registry={"research": research, "write_up": write_up})


def work(folder: str) -> None:
    with LmdbSaver(folder) as saver:
        graph = build(saver)
        if unfinished := graph.recover(planner=planner):
            print("recovered", *unfinished[0].result()["notes"], sep="\n  ")
            return
        for topic in ("tides", "winds"):
            graph.submit_task(topic, thread_id=THREAD)
        graph.invoke({"notes": []}, {"configurable": {"thread_id": THREAD}}, planner=planner)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, folder]
        subprocess.run(command, env=os.environ | {"POWER_CUT": "1"}, check=False)
        subprocess.run(command, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1])
    else:
        main()

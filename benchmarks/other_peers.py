"""The plain loop, in the two fastest other libraries."""

from typing import Any

from benchmarks.bench import Bench, Trial, check
from benchmarks.workloads import add_one


def burr_loop(_: Bench, steps: int) -> Trial:
    from burr.core import ApplicationBuilder, Condition, Result, action, default

    @action(reads=["n"], writes=["n"])
    def work(state: Any) -> Any:
        return state.update(n=state["n"] + 1)

    def trial() -> None:
        # An application holds its state, so each run needs its own.
        builder = ApplicationBuilder().with_actions(work=work, done=Result("n")).with_state(n=0)
        again = Condition.lmda(lambda state: state["n"] < steps, ["n"])
        builder = builder.with_transitions(("work", "work", again), ("work", "done", default))
        check(builder.with_entrypoint("work").build().run(halt_after=["done"])[2]["n"], steps)

    return trial


def synapsekit_loop(bench: Bench, steps: int) -> Trial:
    from synapsekit import END, StateGraph

    builder = StateGraph().add_node("work", add_one).set_entry_point("work")
    paths = {"again": "work", "done": END}
    builder.add_conditional_edge("work", lambda state: "again" if state["n"] < steps else "done", paths)
    graph = builder.compile(allow_cycles=True, max_steps=steps + 1)
    return lambda: check(bench.wait(graph.run({"n": 0}))["n"], steps)

"""Seeded nested graphs and calls on their threads, which either library can run."""

import random
from itertools import pairwise
from typing import Annotated, TypedDict

CONFIG = {"configurable": {"thread_id": "t"}}


def add_new(old, new):
    """Idempotent, because LangGraph's subgraphs hand a shared key back whole."""
    return old + [item for item in new if item not in old]


class State(TypedDict):
    log: Annotated[list, add_new]


def random_shape(rng, depth, prefix="", inner_gates=False):
    """Layers of parallel nodes. Graph order is not name order.

    Subgraphs have gates or questions, not both: at such a gate LangGraph still shows the question last answered.
    """
    inner_gates = inner_gates if prefix else rng.random() < 0.3
    kinds = ["plain"] * 2 + ["ask", "ask twice"] * (not (prefix and inner_gates)) + ["child", "called"] * bool(depth)
    names = [prefix + letter for letter in rng.sample("abcdef", 6)]
    layers = []
    for _ in range(rng.randint(1, 3)):
        layer = []
        for _ in range(rng.choice((1, 1, 2))):
            name = names.pop()
            kind = rng.choice(kinds)
            inner = random_shape(rng, depth - 1, name, inner_gates) if kind in ("child", "called") else None
            layer.append((name, kind, inner))
        layers.append(layer)
    gate = rng.choice([None, None, "interrupt_before", "interrupt_after"]) if inner_gates or not prefix else None
    return {"layers": layers, "gates": {gate: [rng.choice(rng.choice(layers))[0]]} if gate else {}}


def build(library, shape, checkpointer=None):
    builder, before = library.StateGraph(State), []
    for layer in shape["layers"]:
        for name, kind, inner in layer:
            builder.add_node(name, _node(library, name, kind, inner))
            builder.add_edge(before if len(before) > 1 else before[0] if before else "__start__", name)
        before = [name for name, _, _ in layer]
    return builder.compile(checkpointer=checkpointer, **shape["gates"])


def _node(library, name, kind, inner):
    child = inner and build(library, inner)

    def work(state):
        answers = [library.interrupt(f"{name}?{n}") for n in range({"ask": 1, "ask twice": 2}.get(kind, 0))]
        return {"log": [f"{name}{len(state['log'])}{''.join(answers)}"]}

    def call(state):
        return child.invoke(state)

    return {"child": child, "called": call}.get(kind, work)


class Player:
    """Makes calls on one library's thread, and describes it with no ids in the description."""

    def __init__(self, library, shape):
        self.library, self.shape = library, shape
        self.graph = build(library, shape, library.InMemorySaver())

    def history(self, config=CONFIG):
        return list(self.graph.get_state_history(config))[::-1]

    def describe(self):
        history = self.history()
        places = {each.config["configurable"]["checkpoint_id"]: at for at, each in enumerate(history)}
        parents = [
            each.parent_config and places[each.parent_config["configurable"]["checkpoint_id"]] for each in history
        ]
        now = self.graph.get_state(CONFIG, subgraphs=True)
        return {"now": _snapshot(now), "parents": parents, **{at: _snapshot(each) for at, each in enumerate(history)}}

    def play(self, call, number, seed):
        """What the call returned, or that it was refused."""
        try:
            result = getattr(self, call)(random.Random(seed), number)
        except Exception as error:
            if type(error).__name__ != "InvalidUpdateError":
                raise
            return "refused"
        if not result or "configurable" in result:
            return None
        return result["log"], sorted(each.value for each in result.get("__interrupt__", ()))

    def invoke(self, rng, number):
        return self.graph.invoke({"log": [f"in{number}"]}, CONFIG)

    def proceed(self, rng, number):
        return self.graph.invoke(None, CONFIG)

    def resume(self, rng, number):
        questions = sorted(self.graph.get_state(CONFIG).interrupts, key=lambda each: each.value)
        if not questions:
            return self.proceed(rng, number)
        answers = {each.id: f"!{number}" for each in rng.sample(questions, rng.randint(1, len(questions)))}
        return self.graph.invoke(self.library.Command(resume=answers), CONFIG)

    def update(self, rng, number, config=CONFIG):
        if any(task.result for task in self.graph.get_state(CONFIG).tasks):
            return None  # LangGraph would drop what the finished tasks of the open step wrote.
        snapshot, layers = self.graph.get_state(config), self.shape["layers"]
        # LangGraph runs a join that is due even after an update that stands in for it.
        due = {name for before, layer in pairwise(layers) if len(before) > 1 for name, _, _ in layer} & {*snapshot.next}
        if snapshot.config == self.graph.get_state(CONFIG).config and len(snapshot.next) > 1:
            due |= {*snapshot.next}  # An update as one of them would make LangGraph drop the others.
        names = [name for layer in layers for name, _, _ in layer if name not in due]
        # After a step of several tasks, LangGraph refuses an update that names no node.
        may_infer = snapshot.metadata["source"] == "loop" and self._follows_one_task(snapshot)
        if not names:
            return None
        as_node = None if may_infer and rng.random() < 0.5 else rng.choice(names)
        return self.graph.update_state(config, {"log": [f"up{number}"]}, as_node)

    def _follows_one_task(self, snapshot):
        return len(self.graph.get_state(snapshot.parent_config).tasks) == 1

    def replay(self, rng, number):
        history = self.history()
        if history[-1].metadata["source"] in ("update", "fork"):
            history.pop()  # Naming it continues its step here, and forgets the answers given in LangGraph.
        return self.graph.invoke(None, rng.choice(history).config)

    def fork(self, rng, number):
        config = self.update(rng, number, rng.choice(self.history()).config)
        return config and self.graph.invoke(None, config)

    def update_child(self, rng, number):
        """Change a subgraph that is paused now, at any depth, and go on."""
        lines = list(_paused_lines(self.graph.get_state(CONFIG, subgraphs=True)))
        if lines:
            line = rng.choice(lines)
            snapshot = self.graph.get_state(line)
            if snapshot.metadata["source"] != "loop" or self._follows_one_task(snapshot):
                self.graph.update_state(line, {"log": [f"up{number}"]})
        return self.proceed(rng, number)


def _paused_lines(snapshot):
    for task in snapshot.tasks:
        if task.state and task.state.next:
            ns = task.state.config["configurable"]["checkpoint_ns"]
            if not any(each.result for each in task.state.tasks):  # LangGraph would run those again.
                yield {"configurable": {"thread_id": "t", "checkpoint_ns": ns}}
            yield from _paused_lines(task.state)


def _snapshot(snapshot):
    metadata = snapshot.metadata or {}
    return {
        "values": snapshot.values,
        "next": snapshot.next,
        "metadata": (metadata.get("source"), metadata.get("step"), len(metadata.get("parents", ()))),
        "interrupts": _asked(snapshot),
        "tasks": [_task(task) for task in snapshot.tasks],
    }


def _asked(holder):
    return sorted(each.value for each in holder.interrupts)


def _task(task):
    # A subgraph's result is its writes here, and its whole state in LangGraph.
    result = task.result is not None if task.state else task.result
    state = _snapshot(task.state) if hasattr(task.state, "next") else bool(task.state)
    return {"path": task.path, "asks": _asked(task), "result": result, "state": state}

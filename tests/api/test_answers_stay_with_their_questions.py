import asyncio
import itertools
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from langchain_core.runnables import RunnableLambda

from actorgraph import Command, InMemorySaver, ResumeError, interrupt
from tests.api.threads import T, asks, chain, entries, questions
from tests.store.children import run_python
from tests.supervision.kit import lone

YES = Command(resume="yes")
ticks = itertools.count()


def pay(state):
    return {"log": [interrupt("pay?")]}


def delete(state):
    return {"log": [interrupt("delete?")]}


def ask_about(what, state):
    return {"log": [interrupt(what)]}


def stamped(state):
    return {"log": [interrupt(f"pay at {next(ticks)}?")]}


async def stamped_in_a_task(state):
    async def ask():
        return interrupt(f"pay at {next(ticks)}?")

    return {"log": await asyncio.gather(ask())}


class Pay:
    def __call__(self, state):
        return pay(state)


class Delete:
    def __call__(self, state):
        return delete(state)


class Asker:
    def __init__(self, what):
        self.what = what

    def __call__(self, state):
        return ask_about(self.what, state)


CHANGES = {
    "instance": (Asker("pay?"), Asker("delete?")),
    "function": (pay, delete),
    "closure": (asks("pay?"), asks("delete?")),
    "partial": (partial(ask_about, "pay?"), partial(ask_about, "delete?")),
    "class": (Pay, Delete),
    "subgraph": (chain(inner=pay), chain(inner=delete)),
    "subgraph with no store": (chain(False, inner=pay), chain(False, inner=delete)),
}


@pytest.mark.parametrize("how", ["edit", "deploy"])
@pytest.mark.parametrize("change", CHANGES)
def test_an_approval_of_one_thing_does_not_approve_another(change, how):
    old, new = CHANGES[change]
    graph = chain(InMemorySaver(), a=old)
    first = questions(graph.invoke({}, T))
    if how == "edit":
        graph.replace_node("a", new)
    else:
        graph = chain(graph.checkpointer, a=new)
    second = questions(graph.invoke(YES, T))
    assert list(second) == ["delete?"]
    assert [each.id for each in graph.get_state(T).interrupts] == [second["delete?"]] != [first["pay?"]]
    assert graph.invoke(Command(resume="no"), T) == {"log": ["no"]}


def test_a_node_on_an_executor_is_held_to_the_same_rule():
    with ThreadPoolExecutor(1) as pool:
        graph = lone(stamped, executor=pool).compile(InMemorySaver())
        graph.invoke({}, T)
        assert graph.invoke(YES, T) == {"log": ["yes"]}
        graph.invoke({}, T)
        graph.replace_node("work", delete)
        assert list(questions(graph.invoke(YES, T))) == ["delete?"]


def test_each_edit_asks_again_though_only_a_dict_differs():
    graph = chain(InMemorySaver(), a=asks({"pay": 1}))
    graph.invoke({}, T)
    for amount in (10, 100):
        graph.replace_node("a", asks({"pay": amount}))
        assert graph.invoke(YES, T)["__interrupt__"][0].value == {"pay": amount}
    assert graph.invoke(YES, T) == {"log": ["yes"]}


def test_a_stale_form_cannot_answer_the_question_that_took_its_place():
    graph = chain(InMemorySaver(), a=pay)
    old = questions(graph.invoke({}, T))["pay?"]
    graph.replace_node("a", delete)
    graph.invoke(None, T)
    with pytest.raises(ResumeError, match="not open"):
        graph.invoke(Command(resume={old: "yes"}), T)


def test_another_branch_of_the_same_code_is_another_question():
    def node(state):
        return {"log": [interrupt("pay?") if state["note"] == "pay" else interrupt("delete?")]}

    graph = chain(InMemorySaver(), a=node)
    graph.invoke({"note": "pay"}, T)
    assert list(questions(graph.invoke(Command(resume="yes", update={"note": "delete"}), T))) == ["delete?"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_correcting_the_state_does_not_let_an_answer_through(is_nested):
    def build(saver, node):
        return chain(saver, a=chain(inner=node) if is_nested else node)

    graph = build(InMemorySaver(), pay)
    graph.invoke({}, T)
    graph.update_state(graph.get_state(T).tasks[0].state if is_nested else T, {"note": "checked"})
    assert list(questions(build(graph.checkpointer, delete).invoke(YES, T))) == ["delete?"]


def test_new_code_gets_the_answer_to_the_same_question_or_key():
    graph = chain(InMemorySaver(), a=pay, b=lambda state: {"log": [interrupt("ship?", key="ship")]})
    graph.invoke({}, T)
    graph.replace_node("a", lambda state: {"log": ["new", interrupt("pay?")]})
    graph.invoke(YES, T)
    graph.replace_node("b", lambda state: {"log": [interrupt("send it?", key="ship")]})
    assert graph.invoke(YES, T) == {"log": ["new", "yes", "yes"]}


@pytest.mark.parametrize("node", [stamped, stamped_in_a_task, RunnableLambda(stamped), chain(inner=stamped)])
def test_a_question_that_differs_each_time_keeps_its_id_and_gets_its_answer(node):
    graph = chain(InMemorySaver(), a=node)
    first, again = questions(graph.invoke({}, T)), questions(graph.invoke(None, T))
    assert list(first.values()) == list(again.values())
    assert asyncio.run(chain(graph.checkpointer, a=node).ainvoke(YES, T)) == {"log": ["yes"]}


def test_a_counter_or_a_log_is_no_change_of_code():
    saver, count, calls = InMemorySaver(), 0, []

    def build():
        def node(state):
            nonlocal count
            count += 1
            calls.append(count)
            return {"log": [interrupt(calls)]}

        return chain(saver, a=node)

    build().invoke({}, T)
    assert build().invoke(YES, T) == {"log": ["yes"]}


def test_code_is_known_again_in_another_process(tmp_path):
    program = """
        import sys, uuid
        from actorgraph import Command, LmdbSaver, interrupt
        from tests.api.threads import T, chain
        {}
        def word():
            return f"{{ACTION}} {{uuid.uuid4()}}?"
        def node(state):
            return {{"log": [interrupt(word()) in {{"yes", "ok", "fine", "sure"}}]}}
        given = {{}} if sys.argv[2] == "start" else Command(resume="yes")
        print(list(chain(LmdbSaver(sys.argv[1]), a=node).invoke(given, T))[-1])
    """
    assert run_python(program.format("ACTION = 'pay'"), tmp_path, "start") == "__interrupt__"
    assert run_python(program.format("ACTION = 'delete'"), tmp_path, "answer") == "__interrupt__"
    assert run_python(program.format("ACTION = 'delete'\n\n        # A comment."), tmp_path, "answer") == "log"


MISNAMINGS = {
    "cut short": lambda task: task.interrupts[0].id[:8],
    "mistyped": lambda task: task.interrupts[0].id[:-1] + "z",
    "upper case": lambda task: task.interrupts[0].id.upper() + "\n",
    "a UUID": lambda task: uuid.UUID(task.interrupts[0].id),
    "the Interrupt": lambda task: task.interrupts[0],
    "the task's id": lambda task: task.id,
    "its key": lambda task: "pay",
}


@pytest.mark.parametrize("misnaming", MISNAMINGS)
def test_a_refusal_under_the_wrong_name_is_not_taken_for_a_yes(misnaming):
    graph = chain(InMemorySaver(), a=lambda state: {"note": bool(interrupt("pay?", key="pay"))})
    graph.invoke({}, T)
    stored = entries(graph.checkpointer)
    with pytest.raises(ResumeError, match="not its id"):
        graph.invoke(Command(resume={MISNAMINGS[misnaming](graph.get_state(T).tasks[0]): False}), T)
    assert entries(graph.checkpointer) == stored


@pytest.mark.parametrize("answer", [{}, {"": 1}, {"approved": False}, {7: "a"}, {str(uuid.UUID(int=5)): True}])
def test_any_other_dict_is_the_answer(answer):
    graph = chain(InMemorySaver(), a=pay)
    graph.invoke({}, T)
    assert graph.invoke(Command(resume=answer), T) == {"log": [answer]}

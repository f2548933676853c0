import uuid

import pytest

from actorgraph import Command, InMemorySaver, ResumeError, interrupt
from tests.api.threads import T, chain, entries, questions

YES = Command(resume="yes")


def pay(state):
    return {"log": [interrupt("pay?", key="pay")]}


def test_an_approval_under_one_key_does_not_approve_another():
    graph = chain(InMemorySaver(), a=pay)
    old = questions(graph.invoke({}, T))["pay?"]
    graph.replace_node("a", lambda state: {"log": [interrupt("delete?", key="delete")]})
    assert list(questions(graph.invoke(YES, T))) == ["delete?"]
    with pytest.raises(ResumeError, match="not open"):
        graph.invoke(Command(resume={old: "yes"}), T)
    assert graph.invoke(Command(resume="no"), T) == {"log": ["no"]}


def test_a_reworded_question_gets_the_answer_to_its_key():
    graph = chain(InMemorySaver(), a=pay)
    graph.invoke({}, T)
    graph.replace_node("a", lambda state: {"log": ["new", interrupt("settle up?", key="pay")]})
    assert graph.invoke(YES, T) == {"log": ["new", "yes"]}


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

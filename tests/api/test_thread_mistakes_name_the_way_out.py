import pytest

from actorgraph import Command, GraphConfigError, InMemorySaver, ResumeError, interrupt
from tests.api.threads import T, abc, asks, chain, entries, questions


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_bad_answer_can_be_taken_back(is_nested):
    def count(state):
        return {"note": int(interrupt("how many?"))}

    graph = chain(InMemorySaver(), a=chain(b=count) if is_nested else count)
    graph.invoke({}, T)
    for _ in range(2):
        with pytest.raises(ValueError, match="many"):
            graph.invoke(Command(resume="many"), T)
        with pytest.raises(ResumeError, match=r"fork_from\(config\)"):
            graph.invoke(Command(resume="3"), T)
        assert list(questions(graph.fork_from(T))) == ["how many?"]
    assert graph.invoke(Command(resume="3"), T)["note"] == 3


def test_none_is_an_answer_only_by_id():
    graph = chain(InMemorySaver(), a=asks("ok?"))
    question, stored = questions(graph.invoke({}, T))["ok?"], entries(graph.checkpointer)
    with pytest.raises(ResumeError, match=r"resume=\{id: None\}"):
        graph.invoke(Command(resume=None), T)
    assert entries(graph.checkpointer) == stored
    assert graph.invoke(Command(resume={question: None}), T) == {"log": [None]}


def test_an_unknown_status_is_refused_with_the_known_ones():
    with pytest.raises(GraphConfigError, match="'running', 'paused', 'done', 'failed', 'cancelled'"):
        abc().list_threads("interrupted")

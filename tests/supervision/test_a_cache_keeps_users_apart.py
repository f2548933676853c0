import pytest

from actorgraph import START, CachePolicy, Command, InMemorySaver, StateGraph, get_runtime, interrupt


def cached(node, saver=None):
    return StateGraph().add_node("node", node, cache_policy=CachePolicy()).add_edge(START, "node").compile(saver)


def test_a_node_that_reads_its_context_is_cached_by_it():
    calls = []
    graph = cached(lambda state, runtime: calls.append(runtime.context) or {"user": runtime.context})
    assert [graph.invoke({}, context=user)["user"] for user in "aba"] == ["a", "b", "a"]
    assert calls == ["a", "b"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_so_is_one_that_gets_its_runtime_or_is_a_subgraph(is_nested):
    calls = []

    def node(state):
        calls.append(get_runtime().context)
        return {"user": calls[-1]}

    graph = cached(StateGraph().add_node(node).add_edge(START, "node").compile() if is_nested else node)
    assert [graph.invoke({}, context=user)["user"] for user in "aba"] == ["a", "b", "a"]
    assert calls == ["a", "b"]


def test_a_node_that_reads_its_config_is_cached_by_it_across_threads():
    calls = []

    def node(state, config):
        calls.append(config["configurable"]["user"])
        return {"user": calls[-1]}

    graph = cached(node, InMemorySaver())
    configs = [{"configurable": {"thread_id": thread, "user": user}} for thread, user in enumerate("aba")]
    assert [graph.invoke({}, config)["user"] for config in configs] == ["a", "b", "a"]
    assert calls == ["a", "b"]


def test_one_threads_approval_is_not_anothers():
    graph = cached(lambda state: {"approved": interrupt("Pay?")}, InMemorySaver())
    one, other = ({"configurable": {"thread_id": name}} for name in "ab")
    graph.invoke({}, one)
    assert graph.invoke(Command(resume=True), one) == {"approved": True}
    assert [question.value for question in graph.invoke({}, other)["__interrupt__"]] == ["Pay?"]


def test_a_ttl_in_the_place_of_the_key_function_is_refused():
    with pytest.raises(ValueError, match="key_func=60"):
        CachePolicy(60)

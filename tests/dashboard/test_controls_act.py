import pytest

from actorgraph import CircuitBreaker, InMemorySaver, RunCancelledError, interrupt

THREAD = {"configurable": {"thread_id": "42"}}
CONTROLS = {"token": "t", "controls": True}


def first_approval(client):
    return client.until("approvals", lambda seen: seen["approvals"])[0]


def test_operator_calls_and_cancel(chain, served):
    graph = chain({"pay": (lambda state: None, {"circuit_breaker": CircuitBreaker()})})
    client = served(graph, **CONTROLS)
    for action, field, value in [
        ("open_circuit", "circuit", "open"),
        ("reset_circuit", "circuit", "closed"),
        ("restart_node", "restarts", 1),
        ("pause_node", "status", "paused"),
    ]:
        assert client.control(action=action, node="pay").status == 200
        assert getattr(graph.health().nodes["pay"], field) == value
    cancelled, kept = graph.start({}), graph.start({"n": 1})
    assert client.control(action="cancel", run=cancelled.id).status == 200
    with pytest.raises(RunCancelledError):
        cancelled.result(60)
    assert client.control(action="cancel", run=cancelled.id).status == 404
    client.control(action="resume_node", node="pay")
    assert kept.result(60) == {"n": 1}
    assert sum(event["kind"] == "control" for event in client.read("overview")["events"]) == 6


@pytest.mark.parametrize("value", [None, False, {"amount": 3}])
def test_a_question_is_answered_once(chain, served, value):
    graph = chain({"pay": lambda state: {"answer": interrupt("Pay?")}}, InMemorySaver())
    client = served(graph, **CONTROLS)
    graph.invoke({}, THREAD)
    asked = first_approval(client)
    assert (asked["thread"], asked["node"], asked["text"]) == ("42", "pay", "Pay?")
    order = {"action": "answer", "thread": "42", "value": value}
    assert client.control(**order, question="another").status == 409
    assert client.control(**order, question=asked["question"]).status == 200
    client.until("why?thread=42", lambda seen: seen["kind"] == "done")
    assert client.control(**order, question=asked["question"]).status == 409
    assert graph.get_state(THREAD).values == {"answer": value}


def test_a_repeated_click_passes_only_its_own_gate(chain, served):
    graph = chain({"a": lambda state: None, "b": lambda state: None}, InMemorySaver())
    client = served(graph, **CONTROLS)
    graph.invoke({}, THREAD, interrupt_before=["a", "b"])
    order = {"action": "continue", "thread": "42", "checkpoint": first_approval(client)["checkpoint"]}
    assert client.control(**order).status == 200
    client.until("approvals", lambda seen: [each["node"] for each in seen["approvals"]] == ["b"])
    assert client.control(**order).status == 409
    assert graph.get_state(THREAD).next == ("b",)


def test_a_gate_is_passed_by_its_checkpoint_id(chain, served):
    graph = chain({"a": lambda state: None}, InMemorySaver())
    client = served(graph, **CONTROLS)
    graph.invoke({}, THREAD, interrupt_before=["a"])
    checkpoint = graph.get_state(THREAD).config["configurable"]["checkpoint_id"]
    assert client.control(action="continue", thread="42", checkpoint="latest").status == 400
    assert client.control(action="continue", thread="42", checkpoint=checkpoint).status == 200
    client.until("why?thread=42", lambda seen: seen["kind"] == "done")


def test_a_thread_is_not_resumed_without_its_context(chain, served):
    graph = chain({"pay": lambda state, runtime: {"ok": interrupt("Pay?"), "by": runtime.context}}, InMemorySaver())
    graph.invoke({}, THREAD, context="ann")
    lacking, supplied = served(graph, **CONTROLS), served(graph, **CONTROLS, context_for=lambda thread: "ann")
    order = {"action": "answer", "thread": "42", "question": first_approval(lacking)["question"], "value": True}
    assert "context_for=" in lacking.control(**order).json["error"]
    assert supplied.control(**order).status == 200
    supplied.until("why?thread=42", lambda seen: seen["kind"] == "done")
    assert graph.get_state(THREAD).values == {"ok": True, "by": "ann"}


def test_a_thread_of_another_graph_is_mentioned_but_not_shown_or_answered(chain, served):
    nodes, saver = {"pay": lambda state: {"answer": interrupt("Pay?")}}, InMemorySaver()
    [question] = chain(nodes, saver).invoke({}, THREAD)["__interrupt__"]
    client = served(chain(nodes, saver, name="renamed"), **CONTROLS)
    seen = client.read("approvals")
    assert (seen["approvals"], seen["total"]) == ([], 0)
    assert "1 unfinished thread" in seen["note"] and "'shop'" in seen["note"]
    reply = client.control(action="answer", thread="42", question=question.id, value=True)
    assert reply.status == 404 and "graph name 'shop'" in reply.json["error"]


def test_an_answered_thread_keeps_the_step_limit_that_it_ran_with(chain, served):
    graph = chain({"pay": lambda state: {"ok": interrupt("Pay?")}, "ship": lambda state: None}, InMemorySaver())
    graph = graph.with_config({"recursion_limit": 1})
    graph.invoke({}, THREAD | {"recursion_limit": 5})
    client = served(graph, **CONTROLS)
    assert (
        client.control(action="answer", thread="42", question=first_approval(client)["question"], value=1).status == 200
    )
    client.until("why?thread=42", lambda seen: seen["kind"] == "done")

"""The programs of the speed table that keep their threads on disk."""

import operator
import random
import string
from itertools import count
from typing import Annotated, Any, TypedDict

from benchmarks.bench import Bench, Trial, check, on_thread
from benchmarks.workloads import END, START, add_one_async, all_at_once, looping


def loop(bench: Bench, steps: int) -> Trial:
    graph, threads = looping(bench, steps).compile(bench.saver()), count()
    return lambda: check(graph.invoke({"n": 0}, on_thread(next(threads))), {"n": steps})


def many_threads(bench: Bench, width: int) -> Trial:
    """Five steps a thread."""
    graph, threads = looping(bench, 5, add_one_async).compile(bench.async_saver()), count()
    return lambda: bench.wait(all_at_once(graph, [on_thread(next(threads)) for _ in range(width)], 5))


def _texts(amount: int) -> list[str]:
    """About 500 characters each, from a vocabulary large enough that they compress no better than prose."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    return [" ".join(rng.choices(words, k=77)) for _ in range(amount)]


def chatting(bench: Bench, turns: int, channel: Any = operator.add) -> tuple[Any, list[dict[str, str]]]:
    """A graph that replies, and all that both sides will say."""

    class Chat(TypedDict):
        messages: Annotated[list[dict[str, str]], channel]

    said = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(_texts(turns * 2))]
    builder = bench.StateGraph(Chat).add_node("reply", lambda state: {"messages": [said[len(state["messages"])]]})
    return builder.add_edge(START, "reply").compile(bench.saver()), said


def chat(bench: Bench, turns: int, channel: Any = operator.add) -> Trial:
    (graph, said), threads = chatting(bench, turns, channel), count()
    texts = [message["content"] for message in said]

    def trial() -> None:
        config = on_thread(next(threads))
        for question in said[::2]:
            state = graph.invoke({"messages": [question]}, config)
        # A DeltaChannel hands back LangChain messages for dicts.
        check([dict(message)["content"] for message in state["messages"]], texts)

    return trial


def delta_chat(bench: Bench, turns: int) -> Trial:
    from langgraph.channels import DeltaChannel

    return chat(bench, turns, DeltaChannel(lambda old, writes: [*old, *(each for new in writes for each in new)]))


def agent(bench: Bench, conversations: int) -> Trial:
    """Each conversation is ten tool calls and an answer: 21 steps."""
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    class Agent(TypedDict):
        messages: Annotated[list[Any], bench.add_messages]

    def model(state: Agent) -> dict[str, Any]:
        turn = len(state["messages"]) // 2
        if turn == 10:
            return {"messages": [AIMessage(f"It is {state['messages'][-1].content}.")]}
        return {"messages": [AIMessage("", tool_calls=[{"name": "square", "args": {"x": turn}, "id": f"c{turn}"}])]}

    def tools(state: Agent) -> dict[str, Any]:
        calls = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(call["args"]["x"] ** 2), tool_call_id=call["id"]) for call in calls]}

    builder = bench.StateGraph(Agent).add_node(model).add_node(tools).add_edge(START, "model")
    builder.add_conditional_edges("model", lambda state: "tools" if state["messages"][-1].tool_calls else END)
    graph, threads = builder.add_edge("tools", "model").compile(bench.saver()), count()

    def trial() -> None:
        for _ in range(conversations):
            messages = graph.invoke({"messages": [HumanMessage("Square them.")]}, on_thread(next(threads)))["messages"]
            check((len(messages), messages[-1].content), (22, "It is 81."))

    return trial

"""A tool-calling agent on the `openai` client, with retries, a circuit and a fallback model.

    python examples/tool_agent.py --base-url URL --model NAME [--fallback-model NAME] "What is 12 times 34?"

It works with any compatible endpoint. OPENAI_API_KEY is sent to it, if set.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from openai import OpenAI

from actorgraph import (
    START,
    CircuitBreaker,
    CompiledGraph,
    MessagesState,
    NodeFallback,
    NodeRetry,
    RetryPolicy,
    StateGraph,
    StreamWriter,
    TimeoutPolicy,
    ToolNode,
    tools_condition,
)


def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}, "required": ["a", "b"]}
SCHEMAS = [
    {"type": "function", "function": {"name": "multiply", "description": multiply.__doc__, "parameters": NUMBERS}}
]


def ask(client: OpenAI, model: str, state: MessagesState, writer: StreamWriter) -> dict[str, Any]:
    """Stream one reply. Nothing reaches the state unless the reply is whole."""
    text, calls, is_whole = "", {}, False
    request = {"model": model, "messages": state["messages"], "tools": SCHEMAS, "max_tokens": 512}
    with client.chat.completions.create(**request, stream=True) as chunks:
        for choice in (choice for chunk in chunks for choice in chunk.choices):
            writer(choice.delta.content or "")  # Even an empty chunk restarts the idle timeout.
            text += choice.delta.content or ""
            for piece in choice.delta.tool_calls or ():
                add_piece(calls, piece)
            is_whole = is_whole or choice.finish_reason is not None
    if not is_whole:  # The client takes a stream that is closed early for a finished one.
        raise ConnectionError("the reply broke off before its end")
    reply = {"role": "assistant", "content": text}
    return {"messages": [reply | {"tool_calls": list(calls.values())} if calls else reply]}


def add_piece(calls: dict[int, Any], piece: Any) -> None:
    call = calls.setdefault(piece.index, {"id": "", "type": "function", "function": {"name": "", "arguments": ""}})
    call["id"] = piece.id or call["id"]
    if piece.function:
        call["function"]["name"] += piece.function.name or ""
        call["function"]["arguments"] += piece.function.arguments or ""


def build(client: OpenAI, model: str, fallback_model: str, first_wait: float = 0.5) -> CompiledGraph:
    client = client.with_options(max_retries=0, timeout=60)  # The graph retries, so the client must not.
    policy = {
        "retry_policy": RetryPolicy(max_attempts=3, initial_interval=first_wait),
        "timeout": TimeoutPolicy(run_timeout=300, idle_timeout=60),
    }
    breaker = CircuitBreaker(failure_threshold=2, reset_after=30)
    return (
        StateGraph(MessagesState, name="agent")
        .add_node("model", partial(ask, client, model), circuit_breaker=breaker, fallback="backup", **policy)
        .add_node("backup", partial(ask, client, fallback_model), **policy)
        .add_node(ToolNode([multiply]))
        .add_edge(START, "model")
        .add_conditional_edges("model", tools_condition)
        .add_conditional_edges("backup", tools_condition)
        .add_edge("tools", "model")
        .compile(recursion_limit=20)
    )


def transcript(agent: CompiledGraph, question: str) -> Iterator[str]:
    """The reply's text as it comes, with a mark wherever the text before it is void."""
    for mode, chunk in agent.stream({"messages": [question]}, stream_mode=["custom", "events"]):
        if mode == "custom":
            yield chunk
        elif isinstance(chunk, NodeRetry):
            yield f"\n[{type(chunk.error).__name__}: trying again]\n"
        elif isinstance(chunk, NodeFallback):
            yield f"\n[{type(chunk.error).__name__}: asking the fallback model]\n"


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Ask a tool-calling agent one question.")
    parser.add_argument("--base-url", required=True, help="such as http://127.0.0.1:8080/v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--fallback-model", help="by default, the same model")
    parser.add_argument("question")
    options = parser.parse_args(arguments)
    with OpenAI(base_url=options.base_url, api_key=os.environ.get("OPENAI_API_KEY") or "none") as client:
        agent = build(client, options.model, options.fallback_model or options.model)
        for text in transcript(agent, options.question):
            print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    main(sys.argv[1:])

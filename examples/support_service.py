"""A support desk: a thread a customer, replies as server-sent events, and refunds that a person approves.

    SUPPORT_DATA=./support uvicorn examples.support_service:app --workers 2 --timeout-graceful-shutdown 10
    curl -N localhost:8000/customers/ada/messages --json '{"text": "Please refund my order"}'
    curl -N localhost:8000/customers/ada/approval --json '{"question": "ID", "approved": true}'

It has no authentication: add yours before it listens on more than loopback.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from actorgraph import (
    END,
    START,
    Command,
    LmdbSaver,
    MessagesState,
    ResumeError,
    RetryPolicy,
    Runtime,
    StateGraph,
    StreamWriter,
    asgi_app,
    interrupt,
)

DATA = Path(os.environ.get("SUPPORT_DATA", "support"))


async def pay(customer: str, idempotency_key: str) -> None:
    """Stands for a payment provider, which makes one payment for each key."""
    (DATA / "payments").mkdir(exist_ok=True)
    (DATA / "payments" / idempotency_key).write_text(customer)


async def say(text: str, writer: StreamWriter) -> dict[str, Any]:
    """Stands for a model, which writes a word at a time."""
    for word in text.split():
        writer(f"{word} ")
        await asyncio.sleep(0.01)
    return {"messages": [("assistant", text)]}


def triage(state: MessagesState) -> Literal["approve", "answer"]:
    return "approve" if "refund" in state["messages"][-1].content.lower() else "answer"


async def answer(state: MessagesState, writer: StreamWriter) -> dict[str, Any]:
    return await say("Thank you. We will look into it.", writer)


def approve(state: MessagesState) -> Command[Literal["refund", "decline"]]:
    decision = interrupt(f"Refund? {state['messages'][-1].content}")
    return Command(goto="refund" if decision is True else "decline")


async def refund(state: MessagesState, runtime: Runtime, writer: StreamWriter) -> dict[str, Any]:
    # The task's id is the same after a crash, so a recovered run cannot pay a second time.
    await pay(str(runtime.thread_id), runtime.task_id)
    return await say("Your refund is on its way.", writer)


async def decline(state: MessagesState, writer: StreamWriter) -> dict[str, Any]:
    return await say("Sorry, we cannot refund this order.", writer)


graph = (
    StateGraph(MessagesState, name="support")
    .add_node(answer)
    .add_node(approve)
    .add_node(refund, retry_policy=RetryPolicy(), timeout=120)
    .add_node(decline)
    .add_conditional_edges(START, triage)
    .add_edge("refund", END)
    .compile(LmdbSaver(DATA / "threads"))
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    await graph.arecover()  # uvicorn replaces a dead worker, so this also picks up what that one left.
    yield
    await graph.aclose(timeout=10)


app = FastAPI(lifespan=lifespan)
app.mount("/dashboard", asgi_app(graph))
turns: set[asyncio.Task[None]] = set()


class Message(BaseModel):
    text: str


class Approval(BaseModel):
    # A dict whose keys do not look like ids would be taken whole, as the answer to whatever is open.
    question: str = Field(pattern="^[0-9a-f]{32}$")
    approved: bool


def thread_of(customer: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": customer}}


@app.post("/customers/{customer}/messages")
async def post_message(customer: str, message: Message) -> StreamingResponse:
    return await respond(customer, {"messages": [("user", message.text)]})


@app.post("/customers/{customer}/approval")
async def post_approval(customer: str, approval: Approval) -> StreamingResponse:
    return await respond(customer, Command(resume={approval.question: approval.approved}))


@app.get("/customers/{customer}")
async def get_customer(customer: str) -> dict[str, Any]:
    state = await graph.aget_state(thread_of(customer))
    questions = [{"id": each.id, "text": each.value} for each in state.interrupts]
    return {"messages": state.values.get("messages", []), "questions": questions, "next": state.next}


async def respond(customer: str, given: Any) -> StreamingResponse:
    """Closing a stream cancels its run, so a task of its own reads it: a client that hangs up stops no refund."""
    events: asyncio.Queue[tuple[str, Any]] = asyncio.Queue()
    turns.add(turn := asyncio.create_task(take_turn(customer, given, events)))
    turn.add_done_callback(turns.discard)
    first = await events.get()
    if first[0] == "refused":
        raise HTTPException(409, first[1])
    return StreamingResponse(encode(first, events), media_type="text/event-stream")


async def take_turn(customer: str, given: Any, events: asyncio.Queue[tuple[str, Any]]) -> None:
    try:
        async for mode, chunk in graph.astream(given, thread_of(customer), stream_mode=["custom", "updates"]):
            if mode == "custom":
                events.put_nowait(("token", chunk))
            else:
                for question in chunk.get("__interrupt__", ()):
                    events.put_nowait(("question", {"id": question.id, "text": question.value}))
    except ResumeError:
        events.put_nowait(("refused", "That question is not open."))
    except Exception as error:
        events.put_nowait(("error", type(error).__name__))
    finally:
        events.put_nowait(("end", None))


async def encode(event: tuple[str, Any], rest: asyncio.Queue[tuple[str, Any]]) -> AsyncIterator[str]:
    while True:
        yield f"event: {event[0]}\ndata: {json.dumps(event[1])}\n\n"
        if event[0] == "end":
            return
        event = await rest.get()

"""A support desk under steady traffic, with faults and an injected node: something to watch on the dashboard.

No model or network is called. The nodes sleep, and fail by a script that repeats every `CYCLE` seconds.
"""

import asyncio
import operator
import threading
import time
from collections import deque
from contextlib import suppress
from itertools import count
from random import Random
from typing import Annotated, Any, TypedDict

from actorgraph.actors.runtime import interrupt
from actorgraph.api.builder import StateGraph
from actorgraph.api.compiled import CompiledGraph
from actorgraph.commands import END, START, Command
from actorgraph.errors import ActorGraphError
from actorgraph.graph.policies import CircuitBreaker, RateLimit, RestartPolicy, RetryPolicy
from actorgraph.store.memory import InMemorySaver

CYCLE = 60.0
_OUTAGE, _SLOW_MODEL, _AUDIT = (15.0, 27.0), (38.0, 48.0), (8.0, 52.0)
_TICKETS_A_SECOND = 5
_KEPT_THREADS = 400
_APPROVAL_SECONDS = 12.0
_QUESTIONS = ("Where is my order?", "I was charged twice", "How do I reset my password?", "The parcel came damaged")
Update = dict[str, Any]


class Ticket(TypedDict, total=False):
    question: str
    refund: int
    topic: str
    sources: Annotated[list[str], operator.add]
    draft: str
    approved: bool
    sent: bool


class Traffic:
    """The desk's nodes, the script of their faults, and its customers."""

    def __init__(self) -> None:
        self.luck, self._began = Random(7), time.monotonic()

    def during(self, phase: tuple[float, float]) -> bool:
        return phase[0] <= (time.monotonic() - self._began) % CYCLE < phase[1]

    def latency(self, median: float) -> float:
        return median * self.luck.lognormvariate(0, 0.4)

    def drive(self, graph: CompiledGraph[Any], stopped: threading.Event, seconds: float | None) -> None:
        refunds: deque[tuple[float, str]] = deque()
        for number in count(1):
            now, thread_id = time.monotonic(), f"ticket-{number}"
            if seconds is not None and now - self._began >= seconds:
                return
            refund = self.luck.randrange(20, 400) if self.luck.random() < 0.08 else 0
            graph.start({"question": self.luck.choice(_QUESTIONS), "refund": refund}, _config(thread_id))
            if refund:
                refunds.append((now + _APPROVAL_SECONDS, thread_id))
            if refunds and refunds[0][0] <= now:
                with suppress(ActorGraphError):  # The ticket failed, or is still on its way to the question.
                    graph.start(Command(resume=True), _config(refunds.popleft()[1]))
            if number > _KEPT_THREADS:
                graph.delete_thread(f"ticket-{number - _KEPT_THREADS}")
            self._edit(graph)
            if stopped.wait(self.luck.expovariate(_TICKETS_A_SECOND)):
                return

    def _edit(self, graph: CompiledGraph[Any]) -> None:
        if self.during(_AUDIT) and "audit" not in graph.nodes:
            with graph.edit() as edit:
                edit.add_node("audit", self.audit).add_edge("send", "audit").add_edge("audit", END)
        elif not self.during(_AUDIT) and "audit" in graph.nodes:
            graph.remove_node("audit")

    async def classify(self, ticket: Ticket) -> Update:
        await asyncio.sleep(self.latency(0.05))
        return {"topic": "billing" if ticket["refund"] else "general"}

    async def search(self, ticket: Ticket) -> Update:
        await asyncio.sleep(10 if self.during(_OUTAGE) else self.latency(0.15))
        if self.luck.random() < 0.06:
            raise ConnectionError("the search service answered 503")
        return {"sources": ["help centre"]}

    async def cached_search(self, ticket: Ticket) -> Update:
        await asyncio.sleep(self.latency(0.01))
        return {"sources": ["yesterday's index"]}

    def draft(self, ticket: Ticket) -> Update:
        time.sleep(self.latency(1.4 if self.during(_SLOW_MODEL) else 0.35))
        return {"draft": f"An answer from {' and '.join(ticket['sources'])}."}

    def approve(self, ticket: Ticket) -> Update:
        return {"approved": bool(interrupt(f"Refund ${ticket['refund']}?"))}

    async def send(self, ticket: Ticket) -> Update:
        await asyncio.sleep(self.latency(0.04))
        return {"sent": True}

    async def audit(self, ticket: Ticket) -> None:
        await asyncio.sleep(self.latency(0.08))


def support_desk(traffic: Traffic) -> CompiledGraph[Any]:
    class Accounts:
        """Stateful, so that a lost connection restarts it."""

        def __call__(self, ticket: Ticket) -> Update:
            time.sleep(traffic.latency(0.03))
            if traffic.luck.random() < 0.01:
                raise ConnectionResetError("the database closed the connection")
            return {"sources": ["the account"]}

    retry, circuit = RetryPolicy(max_attempts=2, initial_interval=0.2), CircuitBreaker(3, reset_after=6)
    desk: StateGraph[Any] = StateGraph(Ticket, name="support-desk")
    desk.add_node(traffic.classify)
    desk.add_node(traffic.search, timeout=1.0, retry_policy=retry, circuit_breaker=circuit, fallback="cached_search")
    desk.add_node(traffic.cached_search)
    desk.add_node("accounts", Accounts, retry_policy=retry, restart_policy=RestartPolicy(max_restarts=20))
    desk.add_node(traffic.draft, max_concurrency=4, defer=True)
    desk.add_node(traffic.approve)
    desk.add_node(traffic.send, rate_limit=RateLimit(8, 1.0))
    desk.add_edge(START, "classify").add_parallel_edges("classify", ["search", "accounts"])
    for source in ("search", "cached_search", "accounts"):
        desk.add_edge(source, "draft")
    desk.add_conditional_edges("draft", _needs_approval, {"refund": "approve", "reply": "send"})
    return desk.add_edge("approve", "send").add_edge("send", END).compile(InMemorySaver())


def _needs_approval(ticket: Ticket) -> str:
    return "refund" if ticket["refund"] else "reply"


def _config(thread_id: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread_id}}

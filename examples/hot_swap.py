"""A service keeps answering while a faulty tool is swapped out and a new one is injected.

Run it with `python examples/hot_swap.py`.
"""

import asyncio
from typing import TypedDict

from actorgraph import START, CircuitBreaker, CompiledGraph, StateGraph


class Request(TypedDict, total=False):
    tool: str
    text: str
    answer: str


async def faulty_shout(request: Request) -> Request:
    raise ConnectionError("the old backend is gone")


async def shout(request: Request) -> Request:
    return {"answer": request["text"].upper()}


async def reverse(request: Request) -> Request:
    return {"answer": request["text"][::-1]}


def apologise(request: Request) -> Request:
    return {"answer": f"sorry, {request['tool']} is not available"}


def build() -> CompiledGraph[Request]:
    def choose(request: Request) -> str:
        return request["tool"] if request["tool"] in service.nodes else "apologise"

    builder = StateGraph(Request).add_node(apologise).add_conditional_edges(START, choose)
    builder.add_node("shout", faulty_shout, circuit_breaker=CircuitBreaker(failure_threshold=3), fallback="apologise")
    service = builder.compile()
    return service


async def client(service: CompiledGraph[Request], tool: str, changes: asyncio.Queue[str]) -> None:
    """Ask without pause, and report whenever the answer changes."""
    last = None
    while True:
        answer = (await service.ainvoke({"tool": tool, "text": "hello"}))["answer"]
        if answer != last:
            changes.put_nowait(last := answer)
        await asyncio.sleep(0.005)


async def main() -> None:
    service, changes = build(), asyncio.Queue[str]()
    async with asyncio.TaskGroup() as group:
        clients = [group.create_task(client(service, tool, changes)) for tool in ("shout", "reverse")]
        for answer in sorted([await changes.get() for _ in clients]):
            print(f"version {service.version}: {answer}")

        service.replace_node("shout", shout)  # Keeps the fallback and the breaker, whose circuit starts closed.
        print(f"version {service.version}: {await changes.get()}")

        service.inject_node("reverse", reverse, timeout=2.0, fallback="apologise")
        print(f"version {service.version}: {await changes.get()}")

        for task in clients:
            task.cancel()


if __name__ == "__main__":
    asyncio.run(main())

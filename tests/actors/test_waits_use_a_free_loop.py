"""An async node that calls `invoke` blocks its loop, so nothing inside that call may wait for that loop."""

import pytest

from actorgraph import START, StateGraph, ToolNode
from tests.small_graphs import WAIT, chain


class Starter:
    async def on_start(self):
        self.word = "done"

    def __call__(self, state):
        return {"word": self.word}


async def done(state=None):
    return "done"


def ask_a_router(state):
    graph = StateGraph().add_node(done).add_conditional_edges(START, done).compile()
    return {"word": graph.next_nodes(START, {})[0]}


def call_a_tool(state):
    call = {"name": "done", "args": {}, "id": "1", "type": "tool_call"}
    return {"word": ToolNode([done]).invoke([call])["messages"][0].content}


@pytest.mark.parametrize("node", [Starter, ask_a_router, call_a_tool])
def test_a_plain_node_on_a_pool_thread_can_wait_for_async_code(node):
    inner = StateGraph().add_node("a", node, timeout=WAIT).set_entry_point("a").compile()

    async def outer(state):
        return inner.invoke({})

    assert chain(None, outer).invoke({}) == {"word": "done"}

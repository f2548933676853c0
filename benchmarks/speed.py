"""The speed table: each workload, its size and its targets."""

from benchmarks import durable, features, other_peers, workloads
from benchmarks.bench import Bench, Workload
from benchmarks.measuring import Rival, Row


def _langgraph(target: float) -> list[Rival]:
    return [Rival(target=target)]


def _bare(workload: Workload, at_most: float | None = None) -> list[Rival]:
    return [Rival("a bare step", at_most and 1 / at_most, workload, Bench)]


_LOOP_RIVALS = [
    Rival(target=20),
    Rival("Burr", 2, other_peers.burr_loop, Bench),
    Rival("SynapseKit", 2, other_peers.synapsekit_loop, Bench),
]
_CHAT_RIVALS = [Rival(target=5, disk_target=100), Rival("LangGraph, DeltaChannel", None, durable.delta_chat)]
_REBUILD = [Rival("LangGraph, rebuilt", 10, workloads.chain_build)]
_PLAIN_CAP, _ASYNC_CAP = _bare(workloads.loop, 1.5), _bare(workloads.async_loop, 1.5)

ROWS = [
    Row("loop-invoke", "A node and a router in a loop, `invoke`", workloads.loop, 1000, "step", _LOOP_RIVALS),
    Row("loop-ainvoke", "The loop, `ainvoke`", workloads.async_loop, 1000, "step", _langgraph(20)),
    Row("loop-stream", "The loop, streamed as `updates`", workloads.streamed_loop, 1000, "step", _langgraph(15)),
    Row("short-calls", "Short `invoke` calls of 3 steps", workloads.short_calls, 200, "call", _langgraph(15)),
    Row("chain-run", "A chain of 500 nodes: run", workloads.chain_run, 500, "step", _langgraph(20)),
    Row("chain-build", "A chain of 500 nodes: build and compile", workloads.chain_build, 500, "node", _langgraph(2)),
    Row("send-async", "500 `Send`s to an async node", workloads.sends_async, 500, "send", _langgraph(8)),
    Row("send-plain", "500 `Send`s to a plain node", workloads.sends_plain, 500, "send", _langgraph(5)),
    Row("send-subgraph", "200 `Send`s to a 3-node subgraph", workloads.sends_subgraph, 200, "send", _langgraph(8)),
    Row("sleeping-runs", "500 runs at once, 10 ms a step", workloads.sleeping_runs, 500, "step", _langgraph(10), 2500),
    Row("history-tail", "3,000 messages, reading the last 3", workloads.history_tail, 500, "step", _langgraph(3)),
    Row("history-whole", "300 messages, reading them all", workloads.history_whole, 200, "step", _langgraph(3)),
    Row("durable-loop", "Durable loop, one thread", durable.loop, 300, "step", _langgraph(2)),
    Row("durable-threads", "Durable, 200 threads at once", durable.many_threads, 200, "step", _langgraph(15), 1000),
    Row("durable-chat", "Durable chat of 300 turns", durable.chat, 300, "turn", _CHAT_RIVALS, weighs_disk=True),
    Row("durable-agent", "Durable agent on LangChain messages", durable.agent, 10, "step", _langgraph(2), 210),
    Row("import", "Start Python and import `StateGraph`", workloads.start_and_import, 1, "start", _langgraph(4)),
    Row("inject", "One injection into 1,000 nodes", features.injection, 1000, "edit", _REBUILD, 1),
    Row("policy-plain", "A plain node, every policy but the next two", features.guarded_loop, 2000, "step", _PLAIN_CAP),
    Row("policy-timeout", "A plain node with a timeout", features.timed_loop, 2000, "step", _bare(workloads.loop)),
    Row("policy-cache", "A cache that always misses", features.cached_loop, 2000, "step", _bare(workloads.loop)),
    Row("policy-async", "An async node, every policy but cache", features.guarded_async_loop, 2000, "step", _ASYNC_CAP),
]

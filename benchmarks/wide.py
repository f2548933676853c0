"""The wide table. Wherever LangGraph can do the same job, the target is twice its speed."""

from functools import partial
from typing import Any

from benchmarks import durable, shapes, workloads
from benchmarks.bench import Trial, Workload
from benchmarks.measuring import Rival, Row
from benchmarks.shapes import SAMPLE, carried

SECONDS = 1.5


def _row(key: str, title: str, workload: Workload, size: int, unit: str = "step", units: int | None = None) -> Row:
    return Row(key, title, workload, size, unit, [Rival(target=2)], units)


def _against(name: str, workload: Workload, size: int | None = None, units: int | None = None) -> list[Rival]:
    """LangGraph on its nearest equivalent, or at a size that it reaches in a few seconds."""

    def sized(bench: Any, own_size: int) -> Trial:
        return workload(bench, size or own_size)

    return [Rival(f"LangGraph, {name}", 2, sized, units=units)]


def _total(rows: Any) -> int:
    return sum(row["id"] for row in rows)


_TEXT = partial(carried, shapes.megabyte_text, len)
_ROWS = partial(carried, shapes.megabyte_of_rows)
_FLOATS = carried(shapes.megabyte_of_floats, lambda vectors: sum(map(sum, vectors)))
_NEWEST = _against("1,000 steps", shapes.newest_state, 1000)
_RECENT = _against("1,000 steps", shapes.recent_history, 1000)
_FULL = _against("1,000 threads", shapes.turns_in_a_full_store, 1000)
_SENDS = _against("2,000", workloads.sends_async, 2000, 2000)
_PLAIN_SENDS = _against("2,000", workloads.sends_plain, 2000, 2000)
_STREAMED_SENDS = _against("2,000", shapes.streamed_sends, 2000, 2000)
_RUNS = _against("2,000", shapes.runs_at_once, 2000, 2000)
_NODES = _against("1,000", workloads.chain_run, 1000, 1000)
_STRUCT = _against("a dataclass", shapes.typed_loop(shapes.AsDataclass))
_KEEP_ALL = _against("keeping all", durable.loop)

ROWS = [
    _row("schema-dataclass", "A dataclass state", shapes.typed_loop(shapes.AsDataclass), 500),
    _row("schema-pydantic", "A pydantic state", shapes.typed_loop(shapes.AsModel), 500),
    Row("schema-struct", "A msgspec state", shapes.typed_loop(shapes.AsStruct), 500, "step", _STRUCT),
    _row("schema-root", "A root value", shapes.root_loop, 500),
    _row("keys", "300 keys", shapes.many_keys(is_durable=False), 200),
    _row("keys-durable", "300 keys, durable", shapes.many_keys(is_durable=True), 50),
    _row("text", "1 MB of text, carried", _TEXT(), 200),
    _row("text-durable", "1 MB of text, carried, durable", _TEXT(is_durable=True), 30),
    _row("bytes-durable", "1 MB of new bytes a step, durable", shapes.rewritten_megabyte, 20),
    _row("rows-one", "1 MB of dicts, reading one", _ROWS(lambda rows: rows[-1]), 100),
    _row("rows-all", "1 MB of dicts, reading all", _ROWS(_total), 30),
    _row("rows-durable", "1 MB of dicts, reading all, durable", _ROWS(_total, is_durable=True), 20),
    _row("floats", "1 MB of vectors, reading all", _FLOATS, 30),
    _row("objects", "300 LangChain messages, reading all", carried(shapes.langchain_messages, list), 50),
    _row("own-reducer", "2,000 entries under a program's own reducer", shapes.own_reducer, 100),
    _row("deep-value", "A value 80 levels deep", carried(shapes.deep_value, shapes.innermost), 300),
    _row("deep-graph", "Subgraphs 10 deep", shapes.nested_subgraphs(is_durable=False), 20, "call"),
    _row("deep-graph-durable", "Subgraphs 10 deep, durable", shapes.nested_subgraphs(is_durable=True), 5, "call"),
    _row("pause", "Pause and resume, durable", shapes.pause_and_resume, 30, "pair"),
    Row("get-state", "`get_state` after 100,000 steps", shapes.newest_state, 100_000, "call", _NEWEST, SAMPLE),
    Row("history", "History after 100,000 steps", shapes.recent_history, 100_000, "snapshot", _RECENT, SAMPLE),
    _row("chat-state", "`get_state` of a chat of 300 turns", shapes.chat_state(is_named=False), 300, "call", 10),
    _row("chat-checkpoint", "The same, of a named checkpoint", shapes.chat_state(is_named=True), 300, "call", 10),
    Row("full-store", "A turn among 100,000 threads", shapes.turns_in_a_full_store, 100_000, "turn", _FULL, SAMPLE),
    Row("retention", "Durable loop, keeping 10 checkpoints", shapes.retained_loop, 200, "step", _KEEP_ALL),
    Row("sends-async", "10,000 `Send`s to an async node", workloads.sends_async, 10_000, "send", _SENDS),
    Row("sends-plain", "10,000 `Send`s to a plain node", workloads.sends_plain, 10_000, "send", _PLAIN_SENDS),
    Row("sends-streamed", "10,000 `Send`s, streamed", shapes.streamed_sends, 10_000, "send", _STREAMED_SENDS),
    Row("runs", "10,000 runs at once", shapes.runs_at_once, 10_000, "run", _RUNS),
    Row("nodes", "A chain of 10,000 nodes", workloads.chain_run, 10_000, "step", _NODES),
    _row("callers", "32 caller threads", shapes.caller_threads(is_durable=False), 300, "call"),
    _row("callers-durable", "32 caller threads, durable", shapes.caller_threads(is_durable=True), 100, "call"),
    _row("batch", "`batch` of short runs", shapes.batched, 200, "run"),
    _row("plain-ainvoke", "A plain node under `ainvoke`", shapes.plain_under_ainvoke, 300),
    _row("stream-values", "`stream` of `values`", shapes.streamed("values"), 500),
    _row("stream-custom", "`stream` of `custom`", shapes.streamed("custom"), 500),
    _row("astream", "`astream` of `values`", shapes.streamed("values", is_async=True), 500),
    Row("step", "`step` by `step`", shapes.stepped, 500, "step", _against("streamed", workloads.streamed_loop)),
    Row("start", "`start` of short runs", shapes.started, 200, "run", _against("`batch`", shapes.batched)),
    Row("cli", "The command line lists 20 threads", shapes.command_line, 20, "call", [], 1),
]

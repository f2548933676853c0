"""One library's names and scratch resources, so that a workload is written once for both libraries."""

import asyncio
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

# The system's temporary folder is often in memory, where a synced write costs nothing.
SCRATCH = Path(__file__).parent.parent / "build"
UNLIMITED = {"recursion_limit": 10**9}

Trial = Callable[[], object]


class WrongResultError(Exception):
    pass


def check(got: object, expected: object) -> None:
    if got != expected:
        raise WrongResultError(f"got {got!r:.200}, not {expected!r:.200}")


def on_thread(name: object) -> dict[str, Any]:
    return {**UNLIMITED, "configurable": {"thread_id": str(name)}}


class Bench(ExitStack):
    """What a workload is given. All that it hands out is closed with it."""

    name = "actorgraph"
    graph_module = types_module = "actorgraph"

    def __init__(self) -> None:
        super().__init__()
        graph, types = import_module(self.graph_module), import_module(self.types_module)
        self.StateGraph, self.add_messages = graph.StateGraph, graph.add_messages
        self.Send, self.Command, self.interrupt = types.Send, types.Command, types.interrupt
        SCRATCH.mkdir(exist_ok=True)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=SCRATCH, prefix="bench-")))
        self._loop = self.enter_context(asyncio.Runner()).get_loop()

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        return self._loop.run_until_complete(awaitable)

    def saver(self) -> Any:
        return self.enter_context(import_module("actorgraph").LmdbSaver(self.folder / "store"))

    def async_saver(self) -> Any:
        return self.saver()

    def disk_bytes(self) -> int:
        return sum(path.stat().st_blocks * 512 for path in self.folder.rglob("*") if path.is_file())


class LangGraphBench(Bench):
    name = "LangGraph"
    graph_module, types_module = "langgraph.graph", "langgraph.types"
    _connection: sqlite3.Connection | None = None

    def saver(self) -> Any:
        from langgraph.checkpoint.sqlite import SqliteSaver

        saver = self.enter_context(SqliteSaver.from_conn_string(str(self.folder / "store.sqlite")))
        self._connection = saver.conn
        return saver

    def async_saver(self) -> Any:
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        opening = AsyncSqliteSaver.from_conn_string(str(self.folder / "store.sqlite"))
        saver = self.wait(opening.__aenter__())
        self.callback(lambda: self.wait(opening.__aexit__(None, None, None)))
        return saver

    def disk_bytes(self) -> int:
        if self._connection:  # The write-ahead log is not what stays on disk.
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return super().disk_bytes()


Workload = Callable[[Bench, int], Trial]
"""Does the untimed setup for a size, and returns what to time. A trial checks its own result."""

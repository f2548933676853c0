"""The program behind the stored fixtures. `make_fixture` adds the fixture of a new format; never remake one."""

import operator
import tarfile
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from actorgraph import START, Command, LmdbSaver, MessagesState, Send, StateGraph, interrupt, reducers
from actorgraph.store.records import FORMAT
from tests.api.threads import thread

FIXTURES = Path(__file__).parent / "fixtures"


@dataclass
class Parcel:
    weight: Decimal
    sent: datetime


class State(MessagesState, total=False):
    log: Annotated[list, operator.add]
    table: Annotated[dict, reducers.merge]
    parcel: Parcel
    text: str


PARCEL = Parcel(Decimal("1.50"), datetime(2030, 1, 2, tzinfo=UTC))
INPUT = {"messages": [("user", "hello")], "log": [(1, b"2")], "table": {"a": {1}}, "parcel": PARCEL, "text": "é" * 70}


def shipping(saver, stamp):
    def sign(state, runtime):
        return {"log": [runtime.once("stamp", lambda: stamp), interrupt("name?"), interrupt("sure?", key="sure")]}

    child = StateGraph(State).add_sequence([("pack", lambda state: {"log": ["packed"]}), ("sign", sign)])
    builder = StateGraph(State).add_node("child", child.add_edge(START, "pack").compile())
    builder.add_node("greet", lambda state: {"messages": [("assistant", "hi")], "text": state["text"] + "!"})
    builder.add_node("weigh", lambda item: {"table": {item: stamp}}).add_node("ship", lambda state: {"log": ["sent"]})
    builder.add_edge(START, "greet").add_edge(["greet", "child"], "ship")
    builder.add_conditional_edges("greet", lambda state: ["child", Send("weigh", "b")], ["child", "weigh"])
    return builder.compile(saver)


def make_fixture():
    with tempfile.TemporaryDirectory() as folder, LmdbSaver(Path(folder, "live")) as saver:
        graph = shipping(saver, "old")
        for name in ("paused", "forked"):
            graph.invoke(INPUT, thread(name))
            graph.invoke(Command(resume="Ada", update={"log": ["noted"]}), thread(name))
        graph.invoke(Command(resume=True), thread("forked"))
        graph.fork_from(thread("forked"), "ship", {"log": ["anew"]})
        saver.backup(Path(folder, "copy"))
        FIXTURES.mkdir(exist_ok=True)
        with tarfile.open(FIXTURES / f"format-{FORMAT}.tar.gz", "x:gz") as archive:
            for file in Path(folder, "copy").iterdir():
                archive.add(file, file.name, filter=lambda info: info.replace(uname="", gname="", deep=False))

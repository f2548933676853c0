"""Commands that only read a store. They work while it is in use, and need none of the application's classes."""

import os
from argparse import Namespace
from itertools import islice
from typing import Any

from actorgraph.api.compiled import CompiledGraph
from actorgraph.api.insight.node_reasons import Reason
from actorgraph.api.insight.thread_reasons import thread_reason
from actorgraph.api.insight.wording import cause, count
from actorgraph.cli.loading import is_address, load_graph, open_store
from actorgraph.cli.report import Exit, Failure, Report, brief, escaped, moment, table
from actorgraph.errors import nearest
from actorgraph.graph.drawings import draw_outline
from actorgraph.store.reading import Position, StoreReader, thread_id_of
from actorgraph.store.records import Address, Head, checkpoint_id

_SUGGESTED_FROM = 2000


def threads(arguments: Namespace) -> Report:
    with open_store(arguments.store) as saver:
        heads = [head for head in StoreReader(saver).heads() if arguments.status in (None, head.status)]
    heads.sort(key=lambda head: -head.updated)
    found = [_summary(head) for head in heads[: arguments.limit]]
    rows = (
        (each["thread_id"], each["graph"], each["status"], each["updated_at"], each["checkpoints"], _note(each))
        for each in found
    )
    lines = table(("THREAD", "GRAPH", "STATUS", "UPDATED", "CHECKPOINTS", "NOTE"), rows)
    more = [f"And {count(len(heads) - len(found), 'older thread')}."] if len(heads) > len(found) else []
    return Report(found, [*lines, *more] if heads else ["No threads."])


def _summary(head: Head) -> dict[str, Any]:
    return {
        "thread_id": thread_id_of(head),
        "graph": head.given and head.given.graph,
        "status": head.status,
        "updated_at": moment(head.updated),
        "checkpoints": head.seq - head.floor + 1,
        "questions": head.questions,
        "error": head.error or None,
    }


def _note(summary: dict[str, Any]) -> str:
    if summary["questions"]:
        return count(len(summary["questions"]), "open question")
    return cause(summary["error"], 80) if summary["error"] else ""


def show(arguments: Namespace) -> Report:
    with open_store(arguments.store) as saver:
        reader, address = StoreReader(saver, lenient=True), Address(arguments.thread)
        head, position = find(reader, arguments.thread, arguments.checkpoint)
        memories = reader.memories(address, position).values()
        reason = thread_reason(saver, arguments.thread)
    asked = [each for memory in memories if not memory.result for each in memory.interrupts]
    data: dict[str, Any] = _summary(head) | _checkpoint(position) | {"why": reason and reason.text}
    data["interrupts"] = [{"id": each.id, "value": each.value} for each in asked]
    lines: list[str] = [data["why"], "", f"checkpoint {position.record.seq}, step {data['step']}, {data['created_at']}"]
    lines += [f"next: {', '.join(data['next'])}"] if data["next"] else []
    lines += [f"question {each.id}: {brief(each.value)}" for each in asked]
    values = table(("KEY", "VALUE"), ((key, brief(value)) for key, value in position.values.items()))
    return Report(data, [*lines, "", *values])


def _checkpoint(position: Position, *, with_values: bool = True) -> dict[str, Any]:
    record = position.record
    return {
        "checkpoint_id": checkpoint_id(record.seq),
        "parent_id": checkpoint_id(record.parent) if record.parent else None,
        "step": record.step,
        "source": record.source,
        "created_at": moment(record.created),
        "ran": record.ran,
        "next": [each if isinstance(each, str) else each[0] for each in record.next],
        **({"values": position.values} if with_values else {}),
    }


def history(arguments: Namespace) -> Report:
    with open_store(arguments.store) as saver:
        reader = StoreReader(saver, lenient=True)
        find(reader, arguments.thread)
        positions = islice(reader.history(Address(arguments.thread)), arguments.limit)
        found = [_checkpoint(each, with_values=arguments.values) for each in positions]
    rows = (
        (
            *(int(each["checkpoint_id"]), each["step"], each["source"], each["created_at"]),
            *(", ".join(each["ran"]), ", ".join(each["next"])),
            *([brief(each["values"])] if arguments.values else []),
        )
        for each in found
    )
    header = ("CHECKPOINT", "STEP", "SOURCE", "CREATED", "RAN", "NEXT", *["VALUES"] * arguments.values)
    return Report(found, table(header, rows))


def why(arguments: Namespace) -> Report:
    with open_store(arguments.source) as saver:
        reader = StoreReader(saver, lenient=True)
        graph = load_graph(arguments.graph).with_config(checkpointer=saver) if arguments.graph else None
        if arguments.thread is None:
            heads = sorted((head for head in reader.heads() if head.status != "done"), key=thread_id_of)
        else:
            heads = [find(reader, arguments.thread)[0]]
        if graph:
            reasons = _explained_by(graph, heads, arguments.shared_store)
        else:
            reasons = [thread_reason(saver, thread_id_of(head), quotes=True) for head in heads]
    lines = [reason.text for reason in reasons if reason] or ["Every thread has finished."]
    kind = {"kind": reasons[0].kind} if arguments.thread is not None and reasons[0] else {}
    return Report({"why": "\n".join(lines), **kind}, lines)


def _explained_by(graph: CompiledGraph[Any], heads: list[Head], is_shared: bool) -> list[Reason | None]:
    """`explain` passes over the fit of threads stored under another graph's name, as a renamed graph's are."""
    foreign = {thread_id_of(head) for head in heads if head.given and head.given.graph != graph.name}
    misfits = dict(graph.check_threads(every_graph=True)) if foreign and not is_shared else {}
    return [
        thread_reason(graph.checkpointer, name, misfit=misfits[name]) if name in misfits else graph.explain(name)
        for name in map(thread_id_of, heads)
    ]


def draw(arguments: Namespace) -> Report:
    if arguments.thread is None and not (os.path.isdir(arguments.source) or is_address(arguments.source)):
        graph = load_graph(arguments.source)
        drawing = graph.draw_mermaid() if arguments.format == "mermaid" else graph.draw_ascii()
    else:
        with open_store(arguments.source) as saver:
            reader = StoreReader(saver, lenient=True)
            thread_id = _newest(reader) if arguments.thread is None else arguments.thread
            drawing = draw_outline(reader.outline(find(reader, thread_id)[1]), arguments.format)
    return Report({"format": arguments.format, "drawing": drawing}, drawing.rstrip("\n").split("\n"))


def _newest(reader: StoreReader) -> str:
    if (head := max(reader.heads(), key=lambda head: head.updated, default=None)) is None:
        raise Failure(Exit.NOT_FOUND, "the store has no threads, so it holds no graph to draw.")
    return thread_id_of(head)


def find(reader: StoreReader, thread_id: str, seq: int | None = None) -> tuple[Head, Position]:
    if (found := reader.find(Address(thread_id), seq)) is None:
        raise no_thread(reader, thread_id)
    return found


def no_thread(reader: StoreReader, thread_id: str) -> Failure:
    known = [thread_id_of(head) for head in islice(reader.heads(), _SUGGESTED_FROM)]
    hint = escaped(nearest(thread_id, known)) if known else "It is empty."
    return Failure(Exit.NOT_FOUND, f"the store has no thread {thread_id!r}. {hint}\n`actorgraph threads` lists them.")

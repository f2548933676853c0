"""Commands that only read a store. They work while it is in use, and need none of the application's classes."""

import os
from argparse import Namespace
from itertools import islice
from typing import Any

from actorgraph.actors.checkpoint import checkpoint_actor
from actorgraph.api.insight.thread_reasons import next_names, other_graph, thread_reason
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
        reason = thread_reason(checkpoint_actor(saver), arguments.thread)
    asked = [each for memory in memories if not memory.result for each in memory.interrupts]
    data: dict[str, Any] = _summary(head) | _checkpoint(position) | {"why": reason.text}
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
        "next": next_names(position),
        **({"values": position.values} if with_values else {}),
    }


def history(arguments: Namespace) -> Report:
    with open_store(arguments.store) as saver:
        reader = StoreReader(saver, lenient=True)
        find(reader, arguments.thread)
        positions = islice(reader.history(Address(arguments.thread)), arguments.limit)
        found = [_checkpoint(each, with_values=arguments.values) for each in positions]
    header = ["CHECKPOINT", "STEP", "SOURCE", "CREATED", "RAN", "NEXT", *(["VALUES"] if arguments.values else [])]
    return Report(found, table(header, map(_history_row, found)))


def _history_row(checkpoint: dict[str, Any]) -> list[object]:
    row = [int(checkpoint["checkpoint_id"]), checkpoint["step"], checkpoint["source"], checkpoint["created_at"]]
    row += [", ".join(checkpoint["ran"]), ", ".join(checkpoint["next"])]
    return [*row, brief(checkpoint["values"])] if "values" in checkpoint else row


def why(arguments: Namespace) -> Report:
    with open_store(arguments.source) as saver:
        store, reader = checkpoint_actor(saver), StoreReader(saver, lenient=True)
        graph = load_graph(arguments.graph).with_config(checkpointer=saver) if arguments.graph else None
        if arguments.thread is None:
            heads = sorted((head for head in reader.heads() if head.status != "done"), key=thread_id_of)
        else:
            heads = [find(reader, arguments.thread)[0]]
        reasons = [
            graph.explain(thread_id_of(head))
            if graph and not (arguments.shared_store and other_graph(head, graph.name))
            else thread_reason(store, thread_id_of(head), graph=graph.name if graph else None, quotes=True)
            for head in heads
        ]
    lines = [reason.text for reason in reasons] or ["Every thread has finished."]
    kind = {} if arguments.thread is None else {"kind": reasons[0].kind}
    return Report({"why": "\n".join(lines), **kind}, lines)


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

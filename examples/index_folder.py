"""Index a folder of text files with one task a file, and continue after a crash.

    python examples/index_folder.py [folder]

Kill it at any moment, even with `kill -9`, and run it again: it reads only the files that it had not finished.
"""

import argparse
import os
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TypedDict

from actorgraph import (
    START,
    CompiledGraph,
    LmdbSaver,
    NodeError,
    Overwrite,
    RetentionPolicy,
    Send,
    StateGraph,
    ThreadBusyError,
    reducers,
)

SKIPPED_FOLDERS = {"__pycache__", "site-packages", "dist-packages", "node_modules"}
WORD = re.compile(r"[^\W\d_]{4,40}")
KEYWORDS_A_FILE = 10
BLOCK = 1 << 20


class Entry(TypedDict):
    lines: int
    words: int
    keywords: list[str]


class Index(TypedDict, total=False):
    folder: str
    paths: list[str]
    entries: Annotated[dict[str, Entry], reducers.merge]
    unreadable: Annotated[dict[str, str], reducers.merge]
    report: str


def files_in(folder: str, unreadable: dict[str, str]) -> Iterator[str]:
    def note(error: OSError) -> None:
        unreadable[printable(os.path.relpath(error.filename, folder))] = error.strerror or "cannot be listed"

    for parent, folders, names in os.walk(folder, onerror=note):
        folders[:] = [name for name in folders if name not in SKIPPED_FOLDERS and not name.startswith(".")]
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in names if not name.startswith("."))


def printable(name: str) -> str:
    """A file's name may hold control codes, or bytes that are no text."""
    return name if name.isprintable() else ascii(name)


def list_files(state: Index) -> Index:
    unreadable: dict[str, str] = {}
    return {"paths": sorted(files_in(state["folder"], unreadable)), "unreadable": unreadable}


def one_task_a_file(state: Index) -> list[Send]:
    return [Send("read_file", (state["folder"], path)) for path in state["paths"]]


def read_file(file: tuple[str, str]) -> Index:
    path = Path(*file)
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise ValueError("not a regular file")
    lines, words, is_mid_line = 0, Counter[str](), False
    with path.open(encoding="utf-8") as stream:
        while text := stream.read(BLOCK) + stream.readline(BLOCK):
            if "\0" in text:
                raise ValueError("not text")
            lines += text.count("\n")
            is_mid_line = not text.endswith("\n")
            words.update(WORD.findall(text.lower()))
    lines += is_mid_line  # The last line may lack its newline.
    keywords = [word for word, _ in words.most_common(KEYWORDS_A_FILE)]
    return {"entries": {printable(file[1]): {"lines": lines, "words": words.total(), "keywords": keywords}}}


def note_unreadable(file: tuple[str, str], error: NodeError) -> Index:
    cause = error.error
    reason = "not UTF-8 text" if isinstance(cause, UnicodeError) else getattr(cause, "strerror", None) or str(cause)
    return {"unreadable": {printable(file[1]): reason}}


def write_report(state: Index) -> Index:
    entries, unreadable = state["entries"], state["unreadable"]
    lines, words = (sum(entry[key] for entry in entries.values()) for key in ("lines", "words"))
    keywords = Counter(word for entry in entries.values() for word in entry["keywords"])
    longest = sorted(entries, key=lambda path: -entries[path]["lines"])[:5]
    report = [f"Indexed {len(entries):,} files: {lines:,} lines, {words:,} words of four letters or more."]
    report += ["Longest files:", *(f"  {entries[path]['lines']:>7,}  {path}" for path in longest)]
    report += ["Keywords of the most files:", *(f"  {count:>7,}  {word}" for word, count in keywords.most_common(5))]
    report += [f"Skipped {len(unreadable):,} unreadable files."]
    report += [f"  {count:>7,}  {reason}" for reason, count in Counter(unreadable.values()).most_common()]
    return {"report": "\n".join(report)}


def build(saver: LmdbSaver) -> CompiledGraph[Index]:
    return (
        StateGraph(Index, name="index_folder")
        .add_node(list_files)
        .add_node(read_file, error_handler=note_unreadable, max_concurrency=4)
        # Reached by an edge of its own, so that it runs even if every file went to the handler.
        .add_node(write_report, defer=True)
        .add_edge(START, "list_files")
        .add_conditional_edges("list_files", one_task_a_file, ["read_file"])
        .add_edge("list_files", "write_report")
        .compile(saver, retention=RetentionPolicy(keep_last=2))
    )


def index(graph: CompiledGraph[Index], folder: str) -> str:
    """Continue the folder's unfinished run, or else begin a new one. Returns the report."""
    config = {"configurable": {"thread_id": printable(folder)}}
    stored = graph.get_state(config)
    if stored.next:
        total = len(stored.values.get("paths", ()))
        done = total - stored.next.count("read_file")
        given = None
        print(f"Continuing {printable(folder)}: {done:,} of {total:,} files were already done.", flush=True)
    else:
        total = done = 0
        given = {"folder": folder, "entries": Overwrite({}), "unreadable": Overwrite({})}
        print(f"Indexing {printable(folder)}. Kill it and run it again to see it continue.", flush=True)
    for update in graph.stream(given, config, if_busy="reject"):
        if "list_files" in update:
            total = len(update["list_files"]["paths"])
        elif "read_file" in update and "__metadata__" not in update:
            done += 1
            show_progress(done, total)
    return graph.get_state(config).values["report"]


def show_progress(done: int, total: int) -> None:
    if sys.stdout.isatty():
        print(f"\r{'#' * (40 * done // total):.<40} {done:,}/{total:,}", end="\n" * (done == total), flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(f"{done:,}/{total:,} files", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Index a folder of text files, and continue after a crash.")
    library = sysconfig.get_path("stdlib")
    parser.add_argument("folder", nargs="?", type=os.path.expanduser, default=library, help="default: Python's library")
    parser.add_argument("--store", default=".demo/index", help="where checkpoints go (default: %(default)s)")
    options = parser.parse_args()
    if not os.path.isdir(options.folder):
        parser.error(f"{options.folder!r} is not a folder")
    with LmdbSaver(options.store) as saver, build(saver) as graph:
        try:
            print(index(graph, os.path.realpath(options.folder)), end="\n\n")
            samples = (line for line in graph.metrics().splitlines() if not line.startswith("#"))
            print(*(line for line in samples if "_total{" in line and not line.endswith(" 0.0")), sep="\n")
        except ThreadBusyError:
            sys.exit("Another process is indexing that folder. Wait for it, or pass another --store.")
        except KeyboardInterrupt:
            sys.exit("\nStopped. Run it again to continue.")


if __name__ == "__main__":
    main()

"""The command line: its grammar, and how each outcome becomes an exit code."""

import io
import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from importlib.resources import files
from typing import Any, get_args

from actorgraph.cli import browsing, live, serving, upkeep
from actorgraph.cli.report import Exit, Failure, Report, escaped
from actorgraph.errors import ActorGraphError, CheckpointNotFoundError, GraphConfigError
from actorgraph.store.records import Status

_EXITS = "exit codes: 0 fine, 1 trouble found, 2 wrong usage, 3 cannot reach or read, 4 no such thread or checkpoint"
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_SHIPPED = {"grafana": "grafana.json", "alerts": "alerts.yml"}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        report = _run(arguments)
        if report:
            report.show(arguments.json)
        return int(report.code if report else Exit.OK)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Without this, Python complains again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (Failure, ActorGraphError, OSError) as error:
        if arguments.json:
            Report({"error": str(error)}, ()).show(as_json=True)
        else:
            print("actorgraph:", "\n".join(map(escaped, str(error).split("\n"))), file=sys.stderr)
        return int(_code_of(error))


def _run(arguments: Namespace) -> Report | None:
    """What the application's code prints, as it is imported or migrates a thread, stays out of the report."""
    run: Callable[[Namespace], Report | None] = arguments.run
    with redirect_stdout(sys.stdout if run in (serving.dashboard, serving.demo) else sys.stderr):
        return run(arguments)


def _code_of(error: Exception) -> Exit:
    if isinstance(error, Failure):
        return error.code
    if isinstance(error, CheckpointNotFoundError):
        return Exit.NOT_FOUND
    return Exit.USAGE if isinstance(error, GraphConfigError) else Exit.UNAVAILABLE


def _why(arguments: Namespace) -> Report:
    if not live.is_url(arguments.source):
        return browsing.why(arguments)
    if arguments.graph:
        raise Failure(Exit.USAGE, "--graph is for a store.\nLeave it out: a live process has its own graph.")
    return live.why(arguments)


def _export(arguments: Namespace) -> Report:
    name = _SHIPPED[arguments.what]
    text = (files("actorgraph") / "monitoring" / name).read_text("utf-8")
    return Report({"name": name, "text": text}, text.splitlines())


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="actorgraph", description="Look inside a running graph or its store.", epilog=_EXITS)
    parser.add_argument("--version", action="version", version=f"actorgraph {version('actorgraph')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Callable[[Namespace], Report | None], summary: str, *operands: str) -> ArgumentParser:
        command = subparsers.add_parser(name, help=summary, description=summary, epilog=_EXITS)
        command.set_defaults(run=run)
        command.add_argument("--json", action="store_true", help="print JSON, errors included")
        for operand in operands:
            command.add_argument(operand, **_SHARED[operand])
        return command

    _add_live_commands(add)
    _add_store_commands(add)
    _add_other_commands(add)
    return parser


def _add_live_commands(add: Callable[..., ArgumentParser]) -> None:
    status = add("status", live.status, "show a live process's nodes, runs and problems", "--token")
    status.add_argument("source", metavar="url", help="the url of serve(graph)")
    why = add("why", _why, "say what a thread or run waits for", "--token", "--graph", "--shared-store")
    why.add_argument("source", help="the url of serve(graph), or a store's folder")
    why.add_argument("thread", nargs="?", help="a thread or run id; without one, all that are unfinished")


def _add_store_commands(add: Callable[..., ArgumentParser]) -> None:
    threads = add("threads", browsing.threads, "list a store's threads, newest first", "store", "--limit")
    threads.add_argument("--status", choices=get_args(Status))
    show = add("show", browsing.show, "show a thread's state and open questions", "store", "thread")
    show.add_argument("--checkpoint", type=_positive, metavar="N", help="an older checkpoint, by its number")
    history = add(
        "history", browsing.history, "list a thread's checkpoints, newest first", "store", "thread", "--limit"
    )
    history.add_argument("--values", action="store_true", help="include the state at each")
    add("check", upkeep.check, "read a whole store, and report damage", "store", "--graph", "--shared-store")
    prune = add("prune", upkeep.prune, "drop old checkpoints; each thread's newest stays", "store")
    prune.add_argument("--keep-last", type=_positive, metavar="N", help="keep at most N of each thread")
    prune.add_argument("--max-age", type=_age, metavar="AGE", help="drop those older than 90s, 12h, 30d...")
    prune.add_argument("--thread", help="only this thread")
    prune.add_argument("--dry-run", action="store_true", help="count them, and change nothing")
    backup = add("backup", upkeep.backup, "copy a store as of one moment, also while it is in use", "store")
    backup.add_argument("destination", help="a new or empty folder")


def _add_other_commands(add: Callable[..., ArgumentParser]) -> None:
    binding = ("--host", "--port", "--token", "--seconds")
    add("dashboard", serving.dashboard, "serve the dashboard for a store", "store", *binding)
    add("demo", serving.demo, "serve a lively graph with faults, to try the dashboard", *binding)
    draw = add("draw", browsing.draw, "draw a graph, or the one that a stored thread ran on")
    draw.add_argument("source", help="module:variable, file.py:variable, or a store's folder")
    draw.add_argument("thread", nargs="?", help="in a store; by default the newest")
    draw.add_argument("--format", choices=("ascii", "mermaid"), default="ascii")
    add("export", _export, "print the Grafana dashboard or the alert rules").add_argument("what", choices=_SHIPPED)


def _positive(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) <= sys.maxsize):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65_536):
        raise ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", text)):
        raise ArgumentTypeError(f"{text!r} is not a length of time, such as 90s, 15m, 12h or 30d")
    return float(match[1]) * _UNITS[match[2]]


def _age(text: str) -> float:
    """What is pruned is gone, so a bare 30 is taken neither for seconds nor for days."""
    seconds = _duration(text)
    if text[-1].isdecimal():
        raise ArgumentTypeError(f"{text!r} needs a unit: {text}s, {text}m, {text}h or {text}d")
    return seconds


_SHARED: dict[str, dict[str, Any]] = {
    "store": {"help": "the folder of an LmdbSaver"},
    "thread": {"help": "a thread id"},
    "--limit": {"type": _positive, "metavar": "N", "help": "list at most N"},
    "--token": {"help": f"the dashboard's token; {live.TOKEN_VARIABLE} keeps it out of the process list"},
    "--graph": {"metavar": "MODULE:VARIABLE", "help": "import this graph, and check that it can continue the threads"},
    "--shared-store": {"action": "store_true", "help": "with --graph, pass over threads of graphs with other names"},
    "--host": {"default": "127.0.0.1", "help": "any but loopback needs a token"},
    "--port": {"type": _port, "default": 0, "help": "by default a free one"},
    "--seconds": {"type": _duration, "help": "stop after this long"},
}

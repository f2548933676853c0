"""Opens the store and imports the graph that the command line names. Nothing else imports the application."""

import importlib
import os
import re
import sys
import traceback
from functools import reduce
from pathlib import Path
from typing import Any

from actorgraph.actors.tallies import describe
from actorgraph.api.builder import StateGraph
from actorgraph.api.compiled import CompiledGraph
from actorgraph.cli.report import Exit, Failure
from actorgraph.store.lmdb import LmdbSaver

_REMEDY = "Name a graph as package.module:variable or path/to/file.py:variable."
_ADDRESS = re.compile(r"\w+://.*|[^/]*:\d+/?")
_IMPORTING = ("<frozen", str(Path(importlib.__file__).parent) + os.sep, str(Path(__file__).parents[1]) + os.sep)


def is_address(text: str) -> bool:
    return bool(_ADDRESS.fullmatch(text)) and not os.path.exists(text)


def open_store(path: str) -> LmdbSaver:
    """Read-only. The saver's own advice on a wrong path is for programs that make stores."""
    from actorgraph.store.lmdb_folder import FORMAT  # It needs POSIX, which commands on a live process do not.

    if is_address(path):
        raise Failure(
            Exit.USAGE,
            f"{path.partition('#')[0]!r} is an address, not a store's folder.\nGive the folder of the LmdbSaver. "
            "Only `status` and `why` ask a live process, at a url that starts with http:// or https://.",
        )
    folder = Path(os.path.expanduser(path)).absolute()
    if not (folder / FORMAT).exists():
        remedy = f"Give the folder that the application passes to LmdbSaver; it holds data.mdb and {FORMAT!r}."
        raise Failure(Exit.UNAVAILABLE, f"there is no store at {folder}.\n{remedy}")
    return LmdbSaver(folder, readonly=True)


def load_graph(name: str) -> CompiledGraph[Any]:
    module, _, variable = name.rpartition(":")
    if not (module and variable):
        raise Failure(Exit.USAGE, f"{name!r} names no graph.\n{_REMEDY}")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).absolute().parent) if is_file else os.getcwd())
    try:
        graph: Any = reduce(
            getattr, variable.split("."), importlib.import_module(Path(module).stem if is_file else module)
        )
    except (Exception, SystemExit) as error:  # A module's sys.exit(0) must not pass for a check that went well.
        remedy = f"Mend {place}, or what it needs." if (place := _place_of(error)) else _REMEDY
        raise Failure(Exit.UNAVAILABLE, f"{name!r} cannot be loaded: {describe(error)}\n{remedy}") from None
    if isinstance(graph, StateGraph):
        return graph.compile()
    if not isinstance(graph, CompiledGraph):
        raise Failure(Exit.USAGE, f"{name!r} is a {type(graph).__name__}, not a graph.\n{_REMEDY}")
    return graph


def _place_of(error: BaseException) -> str | None:
    """The innermost line of the application that failed; None if its module or variable was not found."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(_IMPORTING)]
    own = [each for each in frames if not each.filename.startswith((sys.prefix + "/lib", sys.base_prefix + "/lib"))]
    return next((f"{each.filename}:{each.lineno}" for each in reversed(own or frames)), None)

"""Imports the graph that the command line names. No other part of the command runs the application's code."""

import importlib
import os
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from actorgraph.actors.tallies import describe
from actorgraph.api.builder import StateGraph
from actorgraph.api.compiled import CompiledGraph
from actorgraph.cli.report import Exit, Failure

_REMEDY = "Name a graph as package.module:variable or path/to/file.py:variable."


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
    except Exception as error:
        raise Failure(Exit.UNAVAILABLE, f"{name!r} cannot be loaded: {describe(error)}\n{_REMEDY}") from None
    if isinstance(graph, StateGraph):
        return graph.compile()
    if not isinstance(graph, CompiledGraph):
        raise Failure(Exit.USAGE, f"{name!r} is a {type(graph).__name__}, not a graph.\n{_REMEDY}")
    return graph

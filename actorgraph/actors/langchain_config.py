"""Gives the run's config to the LangChain runnables that its nodes call without passing one."""

import sys
from collections.abc import ItemsView, Iterator, Mapping
from contextvars import Context
from importlib import import_module
from traceback import walk_tb
from typing import Any

from actorgraph.actors.attempt import CURRENT
from actorgraph.actors.runtime import get_config

_MODULE = "langchain_core.runnables.config"


class _NodeConfig(Mapping[str, Any]):
    """The config of whichever node reads it. It is made when read, so a step that calls no runnable pays nothing."""

    def __init__(self, outer: Mapping[str, Any]) -> None:
        self._outer = outer

    def _now(self) -> Mapping[str, Any]:
        attempt, outer = CURRENT.get(), self._outer
        if not (attempt and attempt.task):
            return outer
        own: dict[str, Any] = {key: value for key, value in get_config().items() if value}
        return {**outer, **own, **{key: {**outer.get(key, {}), **own[key]} for key in ("configurable", "metadata")}}

    def __getitem__(self, key: str) -> Any:
        return self._now()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._now())

    def __len__(self) -> int:
        return len(self._now())

    def items(self) -> ItemsView[str, Any]:
        return self._now().items()


def share_config(context: Context, config: Mapping[str, Any]) -> None:
    """Call with a new run's context. It lies over the config of a runnable that called the graph."""
    if _MODULE in sys.modules or config.get("callbacks"):
        inherited = import_module(_MODULE).var_child_runnable_config
        context.run(inherited.set, _NodeConfig(dict((inherited.get() or {}).items())))


def langgraph_getter(error: BaseException) -> str | None:
    """The function of LangGraph that raised `error`, because it looked for its own run in this config."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    entry = next((each for each in frames if each.f_globals.get("__name__", "").startswith("langgraph.")), None)
    name = entry.f_code.co_name if entry else None
    return name if name in ("interrupt", "get_stream_writer", "get_store") else None

"""Rebuilds the call that a stored thread last ran with, for whatever continues it in its caller's place."""

from collections.abc import Callable
from typing import Any, NamedTuple

from actorgraph.api import configs
from actorgraph.api.configs import Config
from actorgraph.errors import ActorGraphError
from actorgraph.store.reading import thread_id_of
from actorgraph.store.records import Head


class Suppliers(NamedTuple):
    """The application's sources of what is never stored."""

    config_for: Callable[[str], Config] | None = None
    context_for: Callable[[str], Any] | None = None
    planner: Any = None

    def call_for(self, head: Head, defaults: Config) -> tuple[Config, dict[str, Any]]:
        """The config and keywords of `start`, given the graph's own config. Raises if a value is not supplied."""
        thread_id, given = thread_id_of(head), head.given
        config = configs.merged(defaults, {"recursion_limit": given.recursion_limit} if given else None)
        config = configs.merged(config, self.config_for(thread_id) if self.config_for else None)
        config = configs.merged(config, {"configurable": {"thread_id": thread_id}})
        context = self.context_for(thread_id) if self.context_for else None
        if given is None:
            return config, {"context": context}
        absent = [name for name in given.configurable if name not in config["configurable"]]
        lacking = [f"configurable[{name!r}] (config_for=)" for name in absent]
        if given.context and context is None:
            lacking.append("its context (context_for=)")
        if given.planner and self.planner is None:
            lacking.append("its planner (planner=)")
        if lacking:
            raise ActorGraphError(f"the thread ran with values that are never stored. Supply {', '.join(lacking)}.")
        gates = {"interrupt_before": given.gates_before, "interrupt_after": given.gates_after}
        return config, {"context": context, "planner": self.planner if given.planner else None, **gates}

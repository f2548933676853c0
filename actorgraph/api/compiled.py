"""A graph that can run."""

from typing import Any, Self

from actorgraph.api import configs
from actorgraph.api.base import State
from actorgraph.api.configs import Config
from actorgraph.api.editing import Editing
from actorgraph.api.observing import Observing
from actorgraph.api.operating import Operating
from actorgraph.api.options import checked_options, migration_faults, unknown_gates
from actorgraph.errors import GraphConfigError

_CONFIG_KEYS: tuple[str, ...] = ("configurable", "metadata", "tags", "run_name")


class CompiledGraph(Observing[State], Editing[State], Operating[State]):
    """Made by `StateGraph.compile`. Any number of threads and event loops may use one at once."""

    def with_config(self, config: Config | None = None, **options: Any) -> Self:
        """A copy with a default run config, or other compile options. It shares this one's actors and edits."""
        defaults = {key: options.pop(key) for key in _CONFIG_KEYS if key in options}
        merged = configs.merged(configs.merged(self.config, config), defaults)
        merged = {key: value for key, value in merged.items() if key not in options}
        changed = self._with(**checked_options(options))
        faults = list(unknown_gates(self.topology, changed.interrupt_before, changed.interrupt_after))
        if options.keys() & {"version", "migrations"}:
            faults += migration_faults(self.topology, changed)
        if faults:
            raise GraphConfigError(*faults)
        return type(self)(self.guardian, changed, merged, self.context_schema)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<CompiledGraph {self.name!r}: {len(self.nodes)} nodes, version {self.version}>"

"""A graph that can run."""

from typing import Any, Self

from msgspec.structs import replace

from actorgraph.actors.request import Options
from actorgraph.api import configs
from actorgraph.api.base import State
from actorgraph.api.configs import Config
from actorgraph.api.editing import Editing
from actorgraph.api.observing import Observing
from actorgraph.api.operating import Operating
from actorgraph.api.options import checked_options, migration_faults, refuse_unknown, unknown_gates
from actorgraph.errors import GraphConfigError


class CompiledGraph(Observing[State], Editing[State], Operating[State]):
    """Made by `StateGraph.compile`. Any number of threads and event loops may use one at once."""

    def with_config(self, config: Config | None = None, **options: Any) -> Self:
        """A copy with a default run config, or other compile options. It shares this one's actors and edits."""
        refuse_unknown(options, (*Options.__struct_fields__, *configs.KEYS), "with_config()")
        defaults = {key: options.pop(key) for key in list(options) if key not in Options.__struct_fields__}
        merged = configs.merged(configs.merged(self.config, config), defaults)
        # A default config would beat an option of the same name, such as recursion_limit.
        merged = {key: value for key, value in merged.items() if key not in options}
        changed = replace(self.options, **checked_options(options))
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

"""The builder of graphs."""

from collections.abc import Mapping
from typing import Any, Generic, Unpack

from actorgraph.actors.guardian import Guardian
from actorgraph.actors.request import Options
from actorgraph.api.base import State
from actorgraph.api.compiled import CompiledGraph
from actorgraph.api.options import BuildOptions, checked_options, migration_faults, refuse_unknown, unknown_gates
from actorgraph.graph import definitions
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.topology import Topology
from actorgraph.graph.validation import validate
from actorgraph.state.schema import Schema


class StateGraph(Blueprint, Generic[State]):
    """Nodes that read a shared state and return updates to it, and the edges between them."""

    def __init__(
        self,
        state_schema: type[State] | None = None,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.state_schema, self.context_schema = state_schema, context_schema
        self.input_schema, self.output_schema, self.name = input_schema, output_schema, name
        self._defined: dict[str, Any] = {}
        """The options of `compile` that a definition gave."""

    @staticmethod
    def from_definition(
        definition: definitions.Source, registry: Mapping[str, Any] | None = None, format: str | None = None
    ) -> "StateGraph[Any]":
        """A builder from data, text or a `Path`. Code is only ever looked up in `registry`."""
        loaded = definitions.read_definition(definition, registry or {}, format=format)
        schemas = {"input_schema": loaded.input_schema, "output_schema": loaded.output_schema}
        builder: StateGraph[Any] = StateGraph(loaded.state_schema, loaded.context_schema, name=loaded.name, **schemas)
        builder._defined = {**loaded.options, "registry": registry or {}}
        return builder.include(loaded.blueprint)

    def compile(self, checkpointer: Any = None, **options: Unpack[BuildOptions]) -> CompiledGraph[State]:
        """Check the graph and make it runnable. Raises `GraphConfigError` with every fault that it has."""
        refuse_unknown(options, ("checkpointer", *BuildOptions.__annotations__), "compile()")
        given: dict[str, Any] = {**self._defined, **options, "checkpointer": checkpointer}
        name, strict, clock = (given.pop(key, None) for key in ("name", "strict_channels", "clock"))
        chosen = Options(**checked_options(given))
        schema = Schema(self.state_schema, self.input_schema, self.output_schema, rules=self.rules, strict=strict)
        blueprint = Blueprint().include(self)
        blueprint.rules = {}  # The schema has them.
        topology = Topology(blueprint, schema)
        faults = [*unknown_gates(topology, chosen.interrupt_before, chosen.interrupt_after)]
        faults += migration_faults(topology, chosen)
        validate(topology, allow_cycles=chosen.allow_cycles, allow_unreachable=chosen.allow_unreachable, also=faults)
        guardian = Guardian(name or self.name or "graph", topology)
        if clock:
            guardian.setting.use(clock)
        return CompiledGraph(guardian, chosen, {}, self.context_schema)


class Plan(Blueprint):
    """What a planner returns: nodes and edges for one thread. Those that nothing leads to start at once."""

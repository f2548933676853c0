"""What every part of a compiled graph shares: its actors and options, and how a call becomes a request."""

from collections.abc import Mapping
from typing import Any, Generic

from typing_extensions import TypeVar

from actorgraph.actors.attempt import CURRENT, Attempt, Task
from actorgraph.actors.checkpoint import CheckpointActor, checkpoint_actor
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.questions import bind_answers
from actorgraph.actors.request import Options, Request
from actorgraph.actors.runtime import CALLER
from actorgraph.actors.strands import number_subgraph
from actorgraph.api import configs
from actorgraph.api.configs import Config
from actorgraph.api.options import RunOptions, gates, refuse_other, refuse_unknown, unknown_gates
from actorgraph.commands import Command
from actorgraph.errors import GraphConfigError, UnknownRouteError, nearest
from actorgraph.graph.policies import require
from actorgraph.graph.topology import Topology
from actorgraph.state.shapes import has_fields
from actorgraph.store.codec import allow_types
from actorgraph.store.records import Address, namespace_part

State = TypeVar("State", default=Any)


class GraphBase(Generic[State]):
    def __init__(self, guardian: Guardian, options: Options, config: Config, context_schema: Any) -> None:
        self.guardian, self.options, self.config, self.context_schema = guardian, options, config, context_schema
        saver = options.checkpointer
        self.checkpoints = None if saver is None or isinstance(saver, bool) else checkpoint_actor(saver)
        if self.checkpoints:
            self._allow_state_types()

    def _allow_state_types(self) -> None:
        """Let the store hold the classes that the schemas name, those of subgraphs included."""
        topologies = [self.topology]
        for topology in topologies:
            allow_types(*(cls for shape in topology.schema.shapes for cls in shape.classes()))
            inner = {node.subgraph.topology for node in topology.nodes.values() if node.subgraph}
            topologies += inner.difference(topologies)  # An edit can put a graph inside itself.

    @property
    def topology(self) -> Topology:
        """The current version of the graph."""
        return self.guardian.topology

    @property
    def name(self) -> str:
        return self.guardian.setting.name

    @property
    def checkpointer(self) -> Any:
        return self.options.checkpointer

    @property
    def store(self) -> Any:
        return self.options.store

    @property
    def interrupt_before(self) -> tuple[str, ...]:
        return self.options.interrupt_before

    @property
    def interrupt_after(self) -> tuple[str, ...]:
        return self.options.interrupt_after

    @property
    def recursion_limit(self) -> int:
        return self.options.recursion_limit

    def _checkpoints(self, call: str) -> CheckpointActor:
        if self.checkpoints is None:
            raise GraphConfigError(f"{call} needs a checkpointer.\nCompile with checkpointer=LmdbSaver(path).")
        return self.checkpoints

    def _request(
        self,
        input: Any,
        config: Config | None,
        keywords: Mapping[str, Any],
        *,
        needs_thread: bool = True,
        may_nest: bool = True,
    ) -> Request:
        """What a call asks for. The call's keywords beat its config, which beats the graph's options."""
        options = self.options
        request = Request(
            input,
            configs.merged(self.config, config) if config else self.config,
            options.recursion_limit,
            options.max_concurrency,
            options.interrupt_before,
            options.interrupt_after,
        )
        names = request.config.get("configurable") if request.config else None
        caller = (names and names.get(CALLER)) or CURRENT.get()
        if caller and may_nest and (task := caller.task):
            self._nest(request, caller, task, names or {})
        if request.config:
            self._apply_config(request)
        if keywords:
            self._apply_keywords(request, keywords)
        if self.checkpoints and not request.store and (needs_thread or request.thread_id is not None):
            self._open_thread(request, self.checkpoints)
        return request

    def _nest(self, request: Request, caller: Attempt, task: Task, names: Config) -> None:
        """A call from inside a node is a subgraph of it, unless it names a thread of its own."""
        request.caller, above = caller, task.run.request
        named = names.get("thread_id")
        is_inherited = named is None or (CALLER in names and str(named) == above.thread_id)
        if caller.actor is None or not is_inherited:
            return
        number = number_subgraph(caller)
        suffix = f"|{number}" if number else ""
        request.call_id, request.ns = task.id + suffix, task.run.namespace_of(task) + suffix
        request.config = configs.merged(above.config, request.config)
        request.context, request.durability, request.is_recovery = above.context, above.durability, above.is_recovery
        if self.options.checkpointer is not False:
            request.store = above.store
        if self.options.checkpointer is True:
            path = (part.partition(":")[0] for part in above.ns.split("|") if part)
            request.ns = "|".join((*path, namespace_part(task.name))) + suffix
        if request.input is caller.handed:
            request.input = self._own_part(request.input)

    def _own_part(self, state: Any) -> Any:
        """The keys of a parent's state that this graph takes."""
        keys = self.topology.schema.input_keys
        if self.topology.schema.is_root or keys is None or not isinstance(state, dict):
            return state
        return state if state.keys() <= keys.keys() else {key: state[key] for key in keys if key in state}

    def _apply_config(self, request: Request) -> None:
        config = request.config
        for name in ("recursion_limit", "max_concurrency"):
            if config.get(name) is not None:
                require("config", name, config[name], 1, whole=True)
                setattr(request, name, config[name])
        if (thread_id := (config.get("configurable") or {}).get("thread_id")) is not None:
            request.thread_id = configs.thread_name(thread_id)

    def _apply_keywords(self, request: Request, keywords: Mapping[str, Any]) -> None:
        if misplaced := keywords.keys() & {"thread_id", *configs.KEYS}:
            name = min(misplaced)
            where = "{'configurable': {'thread_id': ...}}" if name == "thread_id" else f"{{{name!r}: ...}}"
            raise GraphConfigError(f"{name} goes in the config. Pass config={where}.")
        refuse_unknown(keywords, RunOptions.__annotations__, "a run")
        for name, value in keywords.items():
            if value is not None:
                setattr(request, name, gates(value) if name.startswith("interrupt_") else value)
        refuse_other("durability", request.durability, ("sync", "async", "exit"))
        refuse_other("if_busy", request.if_busy, ("queue", "reject"))
        nodes = self.topology.nodes
        if faults := list(unknown_gates(self.topology, request.interrupt_before, request.interrupt_after)):
            raise GraphConfigError(*faults)
        if request.deadline is not None:
            require("invoke", "deadline", request.deadline, 0, above=True)
        if request.start_at is not None:
            if request.start_at not in nodes:
                raise UnknownRouteError(f"start_at={request.start_at!r} is no node. {nearest(request.start_at, nodes)}")
            request.input = {} if request.input is None else request.input
        schema = self.context_schema
        is_typed_dict = hasattr(schema, "__total__")
        if type(request.context) is dict and has_fields(schema) and not is_typed_dict:
            request.context = schema(**request.context)

    def _open_thread(self, request: Request, store: CheckpointActor) -> None:
        if request.call_id:  # The parent has no store, so this graph keeps the thread in its own.
            names = {**request.config.get("configurable", {}), "checkpoint_ns": "", "checkpoint_id": None}
            request.config, request.call_id, request.ns = {**request.config, "configurable": names}, "", ""
        address = configs.address_of(request.config)
        request.store, request.checkpoints = store, configs.path_of(request.config, address, store)
        if type(request.input) is Command and request.input.resume is not None:
            # Tied to the questions that are open now, before the call waits for its thread.
            request.answers = bind_answers(request.input.resume, Address(address.thread_id), store.reader)

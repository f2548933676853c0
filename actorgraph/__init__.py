"""Stateful agent graphs on supervised actors."""

from importlib import import_module
from typing import TYPE_CHECKING

from actorgraph import reducers
from actorgraph.actors.cache import InMemoryCache
from actorgraph.actors.request import Migration
from actorgraph.actors.runtime import (
    RunnableConfig,
    Runtime,
    StreamWriter,
    get_config,
    get_runtime,
    get_store,
    get_stream_writer,
    interrupt,
)
from actorgraph.api.background import Run
from actorgraph.api.builder import Plan, StateGraph
from actorgraph.api.compiled import CompiledGraph
from actorgraph.api.history import TimeTravel
from actorgraph.api.insight.health import Health
from actorgraph.api.outcomes import Outcome, StepResult
from actorgraph.api.recovery import Recovery, ThreadProblem
from actorgraph.api.snapshots import PregelTask, StateSnapshot
from actorgraph.api.tool_kinds import ToolArgumentError
from actorgraph.api.tool_node import ToolNode, tools_condition
from actorgraph.commands import END, START, Command, GraphInterrupt, Interrupt, Overwrite, Send
from actorgraph.errors import (
    ActorGraphError,
    CheckpointNotFoundError,
    CircuitOpenError,
    CorruptStoreError,
    DeadlockError,
    EmptyInputError,
    GraphClosedError,
    GraphConfigError,
    GraphRecursionError,
    IncompatibleThreadError,
    InvalidUpdateError,
    MailboxFullError,
    NodeCrashedError,
    NodeError,
    NodeHungError,
    NodeTimeoutError,
    RestartLimitError,
    ResumeError,
    RunCancelledError,
    RunTimeoutError,
    SerializationError,
    StaleOwnerError,
    StoreError,
    StreamOverflowError,
    ThreadBusyError,
    UnknownRouteError,
)
from actorgraph.events import (
    CircuitClose,
    CircuitOpen,
    End,
    Error,
    Event,
    GraphEdited,
    Interrupted,
    NodeEnd,
    NodeFallback,
    NodeRetry,
    NodeStart,
    RouteDispatched,
    StateUpdate,
)
from actorgraph.graph.parts import Edge
from actorgraph.graph.policies import (
    CachePolicy,
    CircuitBreaker,
    NodePolicy,
    RateLimit,
    RestartPolicy,
    RetentionPolicy,
    RetryPolicy,
    TimeoutPolicy,
)
from actorgraph.state.channels import AnyValue, EphemeralValue, LastValue, NamedBarrierValue, Topic, UntrackedValue
from actorgraph.state.message import Message
from actorgraph.state.messages import REMOVE_ALL_MESSAGES, MessagesState, RemoveMessage, add_messages
from actorgraph.store.checkpointer import Batch, Checkpointer
from actorgraph.store.codec import allow_types, register_type
from actorgraph.store.lmdb import LmdbSaver
from actorgraph.store.memory import InMemorySaver, MemorySaver
from actorgraph.store.reading import ThreadInfo

if TYPE_CHECKING:
    from actorgraph.dashboard import asgi_app, serve
else:

    def __getattr__(name):
        """The dashboard brings an HTTP server with it, so it is imported on first use."""
        if name in ("asgi_app", "serve"):
            return getattr(import_module("actorgraph.dashboard"), name)
        raise AttributeError(f"module 'actorgraph' has no attribute {name!r}")


__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "ActorGraphError",
    "AnyValue",
    "Batch",
    "CachePolicy",
    "CheckpointNotFoundError",
    "Checkpointer",
    "CircuitBreaker",
    "CircuitClose",
    "CircuitOpen",
    "CircuitOpenError",
    "Command",
    "CompiledGraph",
    "CorruptStoreError",
    "DeadlockError",
    "Edge",
    "EmptyInputError",
    "End",
    "EphemeralValue",
    "Error",
    "Event",
    "GraphClosedError",
    "GraphConfigError",
    "GraphEdited",
    "GraphInterrupt",
    "GraphRecursionError",
    "Health",
    "InMemoryCache",
    "InMemorySaver",
    "IncompatibleThreadError",
    "Interrupt",
    "Interrupted",
    "InvalidUpdateError",
    "LastValue",
    "LmdbSaver",
    "MailboxFullError",
    "MemorySaver",
    "Message",
    "MessagesState",
    "Migration",
    "NamedBarrierValue",
    "NodeCrashedError",
    "NodeEnd",
    "NodeError",
    "NodeFallback",
    "NodeHungError",
    "NodePolicy",
    "NodeRetry",
    "NodeStart",
    "NodeTimeoutError",
    "Outcome",
    "Overwrite",
    "Plan",
    "PregelTask",
    "RateLimit",
    "Recovery",
    "RemoveMessage",
    "RestartLimitError",
    "RestartPolicy",
    "ResumeError",
    "RetentionPolicy",
    "RetryPolicy",
    "RouteDispatched",
    "Run",
    "RunCancelledError",
    "RunTimeoutError",
    "RunnableConfig",
    "Runtime",
    "Send",
    "SerializationError",
    "StaleOwnerError",
    "StateGraph",
    "StateSnapshot",
    "StateUpdate",
    "StepResult",
    "StoreError",
    "StreamOverflowError",
    "StreamWriter",
    "ThreadBusyError",
    "ThreadInfo",
    "ThreadProblem",
    "TimeTravel",
    "TimeoutPolicy",
    "ToolArgumentError",
    "ToolNode",
    "Topic",
    "UnknownRouteError",
    "UntrackedValue",
    "add_messages",
    "allow_types",
    "asgi_app",
    "get_config",
    "get_runtime",
    "get_store",
    "get_stream_writer",
    "interrupt",
    "reducers",
    "register_type",
    "serve",
    "tools_condition",
]

"""What a run is asked to do, and under which options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from actorgraph.actors.attempt import Attempt
from actorgraph.actors.checkpoint import CheckpointActor
from actorgraph.actors.owners import Claim
from actorgraph.engine.barrier import Frame
from actorgraph.graph.policies import RetentionPolicy

Durability = Literal["sync", "async", "exit"]
EVERY_NODE = "*"


@dataclass(frozen=True)
class Migration:
    """Takes a thread that one `version` stored to the next: renames first, then `state`, on all values."""

    state: Callable[[dict[str, Any]], dict[str, Any]] | None = None
    rename_keys: Mapping[str, str] = field(default_factory=dict)
    rename_nodes: Mapping[str, str] = field(default_factory=dict)


class Options(Struct, frozen=True):
    """The options of `compile`."""

    checkpointer: Any = None
    interrupt_before: tuple[str, ...] = ()
    interrupt_after: tuple[str, ...] = ()
    recursion_limit: int = 100
    max_concurrency: int | None = None
    retention: RetentionPolicy | None = None
    cache: Any = None
    store: Any = None
    version: int = 1
    migrations: Mapping[int, Migration] = {}
    registry: Mapping[str, Any] = {}
    allow_cycles: bool = False
    allow_unreachable: bool = False


class Revision(Struct):
    """A change that comes from outside the graph: `update_state`, or the first checkpoint of a fork."""

    values: Any = None
    as_node: str | None = None
    is_fork: bool = False
    continue_at: str | None = None
    from_thread: str | None = None


class Request(Struct):
    input: Any
    config: Mapping[str, Any]
    recursion_limit: int
    max_concurrency: int | None = None
    interrupt_before: tuple[str, ...] = ()
    interrupt_after: tuple[str, ...] = ()
    context: Any = None
    durability: Durability = "sync"
    start_at: str | None = None
    if_busy: Literal["queue", "reject"] = "queue"
    deadline: float | None = None
    planner: Any = None

    store: CheckpointActor | None = None
    thread_id: str | None = None
    ns: str = ""
    checkpoints: list[tuple[str, int]] | None = None
    """The checkpoint to start from, by namespace, outermost first."""
    answers: dict[str, Any] | None = None
    """By interrupt id, as bound when the call was made."""
    revision: Revision | None = None
    is_recovery: bool = False
    claim: Claim | None = None
    """The thread, where it was taken before the run began."""

    caller: Attempt | None = None
    """The attempt whose node made this call."""
    call_id: str = ""
    """Set where the call is a subgraph of `caller`, and the same each time that task makes it."""
    hands_back: bool = False
    """Whether the run keeps its writes, for its parent."""

    frame: Frame | None = None
    """Where `step` left off."""
    plans: Any = None
    one_step: bool = False
    is_detailed: bool = False

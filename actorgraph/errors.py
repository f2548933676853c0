"""Every error that actorgraph raises. Each message names the cause, then the remedy."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class ActorGraphError(Exception):
    """The base of every error below."""


class GraphConfigError(ActorGraphError, ValueError):
    """A graph, an edit, a definition or an option is wrong. `faults` lists each thing that is."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0]
        return "\n- ".join((f"the graph has {len(self.faults)} faults:", *self.faults))


class InvalidUpdateError(ActorGraphError):
    """An input, or what a node returned, does not fit the state."""


class UnknownRouteError(InvalidUpdateError, ValueError):
    """A router, `goto`, `route` or `Send` named a target that does not exist."""


class EmptyInputError(ActorGraphError):
    """The input was None, and there was no earlier run to continue."""


class GraphRecursionError(ActorGraphError, RecursionError):
    """A call used all of its `recursion_limit` supersteps and had more to do."""


class GraphClosedError(ActorGraphError):
    """The graph was closed before the run could start or finish."""


class RunCancelledError(ActorGraphError):
    """The run was cancelled. Its thread can be continued."""


class RunTimeoutError(ActorGraphError, TimeoutError):
    """The whole run passed its `deadline`. Its thread can be continued."""


class DeadlockError(ActorGraphError):
    """A call would have waited for a thread or a slot that its own caller holds."""


class StreamOverflowError(ActorGraphError):
    """An async node wrote far more to a stream than its reader had taken."""


class NodeTimeoutError(ActorGraphError, TimeoutError):
    """An attempt ran, or stayed silent, for too long. `kind` is "run" or "idle"."""

    def __init__(self, node: str, elapsed: float, kind: str) -> None:
        super().__init__(
            f"node {node!r} passed its {kind} timeout after {elapsed:.3g} s.\n"
            f"Raise the timeout{', call runtime.heartbeat() as it works,' if kind == 'idle' else ''} "
            "or give the node a retry_policy or a fallback."
        )
        self.node, self.elapsed, self.kind = node, elapsed, kind

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.node, self.elapsed, self.kind)


class CircuitOpenError(ActorGraphError):
    """The node's circuit is open, so it was not called."""


class MailboxFullError(ActorGraphError):
    """The node, or the planner, has as much work waiting as it accepts."""


class NodeHungError(ActorGraphError):
    """So many of the node's abandoned calls still hold threads that it starts no more."""


class NodeCrashedError(ActorGraphError):
    """A node raised something that is no `Exception`, such as `SystemExit`, or its process died."""


class RestartLimitError(ActorGraphError):
    """A stateful node crashed more often than its `RestartPolicy` allows."""


class ThreadBusyError(ActorGraphError):
    """Another run holds the thread."""


class ResumeError(ActorGraphError):
    """An answer matches no open question. The thread is unchanged."""


class IncompatibleThreadError(ActorGraphError):
    """This code cannot continue the stored thread. The thread is unchanged."""


class CheckpointNotFoundError(ActorGraphError, LookupError):
    """The thread has no such checkpoint or step."""


class StoreError(ActorGraphError):
    """The store could not read or write. Nothing that failed was acknowledged."""


class CorruptStoreError(StoreError):
    """The store's file, or a record in it, is damaged."""


class StaleOwnerError(StoreError):
    """Someone else changed the thread, so this run's write was refused."""


class SerializationError(StoreError):
    """A value cannot be stored exactly, or a stored value cannot be rebuilt."""


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an `error_handler` is told: which node failed, with what, after how many attempts."""

    node: str
    error: BaseException
    attempts: int = 1


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence that helps with a misspelt name: the closest known one, or else a few of them."""
    names = [str(each) for each in known]
    if match := get_close_matches(str(name), names, n=1):
        return f"Did you mean {match[0]!r}?"
    listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    return f"Choose from {listed}." if names else "There are none to choose from."

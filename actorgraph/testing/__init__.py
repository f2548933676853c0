"""Tools for testing graphs, their recovery, and savers."""

from actorgraph.testing.clock import FakeClock
from actorgraph.testing.conformance import check_checkpointer
from actorgraph.testing.faults import (
    Fault,
    FaultySaver,
    InjectedError,
    crash_node,
    fail_node,
    hang_node,
    kill_checkpoint_actor,
    kill_metrics_actor,
    kill_node_actor,
)

__all__ = [
    "FakeClock",
    "Fault",
    "FaultySaver",
    "InjectedError",
    "check_checkpointer",
    "crash_node",
    "fail_node",
    "hang_node",
    "kill_checkpoint_actor",
    "kill_metrics_actor",
    "kill_node_actor",
]

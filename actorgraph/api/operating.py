"""An operator's calls on a live node. Each blocks until the node's actor has obeyed."""

from actorgraph.actors.node import NodeActor
from actorgraph.api.base import State
from actorgraph.api.looking import Looking
from actorgraph.errors import GraphConfigError


class Operating(Looking[State]):
    def _actor(self, node: str) -> NodeActor:
        return self.guardian.actor_of(self._node(node))

    def pause_node(self, node: str) -> None:
        """Start none of the node's tasks until `resume_node`. They wait, and those running finish."""
        self._set_paused(node, is_paused=True)

    def resume_node(self, node: str) -> None:
        self._set_paused(node, is_paused=False)

    def _set_paused(self, node: str, *, is_paused: bool) -> None:
        actor = self.guardian.set_paused(self._node(node).name, is_paused)
        actor.ask(actor.set_paused, is_paused)

    def open_circuit(self, node: str) -> None:
        """Hold the node's circuit open, with no probes, until `reset_circuit`."""
        self._set_circuit(node, is_open=True)

    def reset_circuit(self, node: str) -> None:
        self._set_circuit(node, is_open=False)

    def _set_circuit(self, node: str, *, is_open: bool) -> None:
        actor = self._actor(node)
        if actor.policy.circuit_breaker is None:
            raise GraphConfigError(f"node {node!r} has no circuit_breaker.\nGive it one, or use pause_node.")
        actor.ask(actor.set_circuit, is_open)

    def restart_node(self, node: str) -> None:
        """Give the node a new instance, a full restart budget and a closed circuit. Its mailbox is kept."""
        actor = self._actor(node)
        actor.ask(actor.renew)

"""The few things that a request may do to a graph. Each takes names and plain data, never code."""

import threading
from typing import Annotated, Any, Literal

import msgspec

from actorgraph.actors.tallies import describe
from actorgraph.api.compiled import CompiledGraph
from actorgraph.api.insight.survey import in_background
from actorgraph.api.insight.thread_reasons import other_graph
from actorgraph.api.supplies import Suppliers
from actorgraph.commands import Command
from actorgraph.dashboard.exchange import Refusal
from actorgraph.errors import ActorGraphError, ResumeError, ThreadBusyError
from actorgraph.store.records import Address, Head

_PATIENCE = 5.0
_EARLY_FAILURE_SECONDS = 0.5


class Order(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal[
        "pause_node", "resume_node", "open_circuit", "reset_circuit", "restart_node", "cancel", "answer", "continue"
    ]
    node: str | None = None
    run: str | None = None
    thread: str | None = None
    question: str | None = None
    checkpoint: int | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,20}$")] | None = None
    """Its number, or its id."""
    value: Any = msgspec.UNSET

    def needs(self, name: str) -> Any:
        value = getattr(self, name)
        if value is (msgspec.UNSET if name == "value" else None):
            raise Refusal(400, f"{self.action!r} needs {name!r}.")
        return value


def order_in(body: bytes) -> Order:
    try:
        return msgspec.json.decode(body, type=Order)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the body is no control: {error}.") from None


class Controls:
    def __init__(self, graph: CompiledGraph[Any], suppliers: Suppliers) -> None:
        self._graph, self._suppliers = graph, suppliers
        self._resuming = threading.Lock()

    def obey(self, order: Order) -> str:
        """Blocks. Returns what was acted on."""
        try:
            if order.action == "cancel":
                return self._cancel(order.needs("run"))
            if order.action in ("answer", "continue"):
                with self._resuming:  # Two clicks on one gate must not pass the next gate too.
                    return self._resume(order)
            node = order.needs("node")
            in_background(lambda: getattr(self._graph, order.action)(node)).result(_PATIENCE)
        except TimeoutError:
            raise Refusal(504, "the node's actor has not obeyed yet. The order stays in its mailbox.") from None
        except ActorGraphError as error:
            raise Refusal(409, str(error)) from None
        return f"node {node!r}"

    def _cancel(self, run_id: str) -> str:
        for run in list(self._graph.guardian.runs):
            if run.id == run_id:
                run.cancel()
                return f"run {run_id}"
        raise Refusal(404, f"no live run has the id {run_id!r}. It may have ended.")

    def _resume(self, order: Order) -> str:
        thread = order.needs("thread")
        head = self._paused_head(thread)
        if order.action == "continue":
            answer = None
            is_current = not head.questions and head.seq == int(order.needs("checkpoint"))
        else:
            answer = Command[Any](resume={order.needs("question"): order.needs("value")})
            is_current = order.question in head.questions
        if not is_current:
            raise Refusal(409, f"thread {thread!r} is not waiting for that. It may have been answered already.")
        config, keywords = self._suppliers.call_for(head, self._graph.config)
        run = self._graph.start(answer, config, if_busy="reject", **keywords)
        try:
            run.result(_EARLY_FAILURE_SECONDS)
        except (ResumeError, ThreadBusyError):
            raise
        except Exception as error:
            if run.done():
                raise Refusal(409, f"thread {thread!r} was resumed, and failed: {describe(error)}") from None
        return f"thread {thread!r}"

    def _paused_head(self, thread: str) -> Head:
        store = self._graph.checkpoints
        head = store.reader.head(Address(thread))[0] if store else None
        if head is None:
            raise Refusal(404, f"this graph has no thread {thread!r}.")
        if owner := other_graph(head, self._graph.name):
            remedy = "Use that graph's dashboard or, after a rename, continue the thread with invoke()."
            raise Refusal(404, f"thread {thread!r} last ran under the graph name {owner!r}.\n{remedy}")
        if head.status != "paused":
            raise Refusal(409, f"thread {thread!r} is {head.status}, not paused. It may have been answered already.")
        return head

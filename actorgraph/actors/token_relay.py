"""The LangChain callback handler behind `tokens.TOKENS`. Importing this imports langchain-core."""

from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from actorgraph.actors.attempt import CURRENT, Attempt
from actorgraph.actors.runtime import metadata_of

_SILENT_TAG = "nostream"


class TokenRelay(BaseCallbackHandler):
    """One attempt's handler."""

    run_inline = True  # On a thread pool, an async model's tokens would each cost a hop.
    raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = True

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._calls: dict[UUID, dict[str, Any]] = {}
        """The metadata of each model call that is being relayed."""
        self._has_streamed: set[UUID] = set()

    # A model streams under `invoke` only if one of its handlers has these two methods.

    def tap_output_iter(self, run_id: UUID, output: Iterator[Any]) -> Iterator[Any]:
        return output

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        task, caller = self._attempt.task, CURRENT.get()
        tags = [tag for tag in details.get("tags") or () if not tag.startswith("seq:step:")]
        # A subgraph's nodes inherit this handler, but their tokens are their own run's to send.
        if task and (caller is None or caller is self._attempt) and _SILENT_TAG not in tags:
            metadata = {**(details.get("metadata") or {}), **metadata_of(task)}
            self._calls[run_id] = metadata | {"tags": tags} if tags else metadata

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **details: Any) -> None:
        if run_id in self._calls and hasattr(chunk, "message"):
            self._has_streamed.add(run_id)
            self._send(chunk.message, self._calls[run_id])

    def on_llm_end(self, response: Any, *, run_id: UUID, **details: Any) -> None:
        metadata = self._calls.pop(run_id, None)
        if metadata is not None and response.generations and response.generations[0]:
            message = response.generations[0][0].message
            if run_id in self._has_streamed:
                self._note(message)
            else:
                self._send(message, metadata)
        self._has_streamed.discard(run_id)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: Any) -> None:
        self._calls.pop(run_id, None)
        self._has_streamed.discard(run_id)

    def _send(self, message: Any, metadata: dict[str, Any]) -> None:
        if (task := self._attempt.task) and task.run.reporter:
            self._attempt.extras.heartbeat = task.run.now()
            self._note(message)
            task.run.reporter.write(self._attempt, "messages", (message, metadata))

    def _note(self, message: Any) -> None:
        """So that the message is not sent again, whole, when the node returns it."""
        if (task := self._attempt.task) and task.run.reporter and message.id:
            task.run.reporter.streamed.add(message.id)


# A hook joins whatever callbacks a call has. A handler in the child config would be replaced by the caller's own.
_relay: ContextVar[Any] = ContextVar("actorgraph_token_relay", default=None)
register_configure_hook(_relay, inheritable=True)


def listen(attempt: Attempt) -> None:
    """Relay the models that are called in this context."""
    _relay.set(TokenRelay(attempt))

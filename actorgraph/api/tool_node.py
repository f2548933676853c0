"""The node and the router of a tool-calling agent."""

import asyncio
import inspect
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from actorgraph.actors.bodies import wait_for
from actorgraph.actors.strands import begin_strand
from actorgraph.api.tool_kinds import ToolArgumentError, ToolCall, has_command, tool_of
from actorgraph.commands import END, Command
from actorgraph.errors import GraphConfigError, InvalidUpdateError, nearest
from actorgraph.state.message import Message
from actorgraph.state.messages import as_messages, is_message

Errors = type[Exception] | tuple[type[Exception], ...]
ErrorHandling = bool | str | Errors | Callable[[Any], str]


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node "tools" if the last message calls any, else to `END`."""
    return "tools" if getattr(as_messages(_history(state, messages_key)[-1]), "tool_calls", None) else END


class ToolNode:
    """Makes the tool calls of the model's last message side by side, and writes a reply to each, in order.

    `handle_tool_errors` says which errors become a reply, for the model to mend. Any other fails the node.
    """

    def __init__(
        self,
        tools: Iterable[Any],
        *,
        name: str = "tools",
        handle_tool_errors: ErrorHandling = ToolArgumentError,
        messages_key: str = "messages",
    ) -> None:
        self.name, self._key = name, messages_key
        self._handled, self._describe = _error_handling(handle_tool_errors)
        if callable(tools) or hasattr(tools, "invoke"):
            raise GraphConfigError("ToolNode takes a list of tools. Pass ToolNode([tool]).")
        given = list(tools)
        self._tools = {tool.name: tool for tool in map(tool_of, given)}
        if len(self._tools) < len(given):
            raise GraphConfigError(f"two tools of {name!r} have the same name. Give each its own.")
        self.tools_by_name: Mapping[str, Any] = dict(zip(self._tools, given, strict=True))

    def invoke(self, state: Any, config: Any = None) -> Any:
        return wait_for(self.ainvoke(state, config))

    async def ainvoke(self, state: Any, config: Any = None) -> Any:
        """`state` may also be a list of messages or, as a `Send`'s payload, a list of tool calls."""
        history = _history(state, self._key)
        is_calls = isinstance(history[-1], dict) and history[-1].get("type") == "tool_call"
        asker = None if is_calls else _last_of_model(history)
        calls = history if asker is None else asker.tool_calls

        async def reply_to(name: str, call: ToolCall) -> Any:
            begin_strand(name, is_alone=len(calls) == 1)
            try:
                return await self._reply(call, asker, state, config)
            except (SystemExit, KeyboardInterrupt) as error:  # Out of an asyncio task, these would stop its loop.
                return error

        # Every call ends before an error is raised, so that a retry never overlaps one.
        replies = await asyncio.gather(*map(reply_to, _names_of(calls), calls), return_exceptions=True)
        if error := next((each for each in replies if isinstance(each, BaseException)), None):
            raise error
        return _as_update(replies, None if state is history and not is_calls else self._key)

    async def _reply(self, call: ToolCall, asker: Any, state: Any, config: Any) -> Any:
        name = call["name"]
        if name not in self._tools:
            return _message(call, asker, f"Error: there is no tool {name!r}. {nearest(name, self._tools)}", "error")
        try:
            if not isinstance(call["args"], Mapping):
                raise ToolArgumentError("they are not a JSON object")
            result = await self._tools[name].run(call, state, config)
        except self._handled as error:
            return _message(call, asker, self._describe(error), "error")
        is_ready = has_command(result) or (is_message(result) and result.type == "tool")
        return result if is_ready else _message(call, asker, result, "success")

    def __repr__(self) -> str:
        return f"<ToolNode {self.name!r}: {', '.join(self._tools)}>"


def _history(state: Any, key: str) -> Any:
    if isinstance(state, list):
        messages = state
    else:
        messages = state.get(key, []) if isinstance(state, Mapping) else getattr(state, key, [])
    if not messages:
        raise InvalidUpdateError(f"the state has no messages in {key!r}.\nName the history with messages_key=.")
    return messages


def _names_of(calls: list[ToolCall]) -> Iterator[str]:
    """By id, so that a call stays the same one when a person strikes out another. Some models repeat ids."""
    seen: Counter[str] = Counter()
    for call_id in (str(call.get("id")) for call in calls):
        seen[call_id] += 1
        yield f"{seen[call_id]}:{call_id}"


def _last_of_model(history: list[Any]) -> Any:
    for message in map(as_messages, reversed(history)):
        if message.type in ("ai", "AIMessageChunk"):
            return message
    raise InvalidUpdateError("no message is the model's, so no tool was called.\nRoute here with tools_condition.")


def _message(call: ToolCall, asker: Any, result: Any, status: str) -> Any:
    """A reply of the kind that the history holds: LangChain's, or a dict that a client takes as it is."""
    fields = {"content": _as_text(result), "tool_call_id": call["id"]}
    if type(asker).__module__.startswith("langchain_core."):
        return sys.modules["langchain_core.messages"].ToolMessage(**fields, name=call["name"], status=status)
    return Message({"role": "tool", **fields})


def _as_text(result: Any) -> str:
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(result)


def _as_update(replies: list[Any], key: str | None) -> Any:
    """With no key, the state is the history itself."""
    replies = [part for each in replies for part in (each if isinstance(each, list) else [each])]
    if all(map(is_message, replies)):
        return replies if key is None else {key: replies}
    return [Command(update=_as_update([each], key)) if is_message(each) else each for each in replies]


def _error_handling(given: ErrorHandling) -> tuple[Errors, Callable[[Any], str]]:
    """The errors that become a reply, and what makes its text."""
    if isinstance(given, bool):
        return (Exception if given else ()), _described
    if isinstance(given, str):
        return Exception, lambda error: given
    if isinstance(given, type | tuple):
        return given, _described
    first, *_ = inspect.signature(given, eval_str=True).parameters.values()
    hints = getattr(first.annotation, "__args__", (first.annotation,))
    named = tuple(hint for hint in hints if isinstance(hint, type) and issubclass(hint, Exception))
    return named or Exception, given


def _described(error: Exception) -> str:
    if isinstance(error, ToolArgumentError):
        return f"Error: the arguments are wrong: {error}. Mend them and call again."
    return f"Error: {error!r}"

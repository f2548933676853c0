"""The chat message that `add_messages` makes of a string, a pair or a dict."""

import json
from contextlib import suppress
from typing import Any

_TYPE_OF_ROLE = {"user": "human", "assistant": "ai", "developer": "system"}


class Message(dict[str, Any]):
    """A dict that a model client accepts as it is, and that reads like a LangChain message.

    The id is an attribute and never a key, since clients refuse keys that they do not know.
    """

    __slots__ = ("id",)
    id: str | None

    def __init__(self, fields: Any = (), id: str | None = None) -> None:
        super().__init__(fields)
        self.id = id

    @property
    def content(self) -> Any:
        return self.get("content")

    @content.setter
    def content(self, content: Any) -> None:
        self["content"] = content

    @property
    def text(self) -> str:
        """The content's text, whether it is a string or a list of blocks."""
        blocks = self.content if isinstance(self.content, list) else [self.content or ""]
        return "".join(block if isinstance(block, str) else block.get("text", "") for block in blocks)

    @property
    def name(self) -> str | None:
        return self.get("name")

    @property
    def tool_call_id(self) -> str | None:
        return self.get("tool_call_id")

    @property
    def type(self) -> str:
        role: str = self["role"]
        return _TYPE_OF_ROLE.get(role, role)

    @property
    def tool_calls(self) -> list[Any]:
        """Each as the client gave it, with the `name` and `args` that LangChain's have."""
        return [_as_tool_call(call) for call in self.get("tool_calls") or ()]

    def pretty_print(self) -> None:
        print(f"[{self.type}] {self.text}")
        for call in self.tool_calls:
            print(f"  calls {call}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (dict(self), self.id)


def _as_tool_call(call: Any) -> Any:
    if not isinstance(call, dict) or "function" not in call:
        return call
    args: Any = call["function"].get("arguments") or {}
    with suppress(TypeError, ValueError):  # A model may write broken JSON; its text is then all there is.
        args = json.loads(args)
    return {**call, "name": call["function"].get("name"), "args": args}

"""The chat message that `add_messages` makes of a string, a pair or a dict."""

import json
from contextlib import suppress
from typing import Any

_TYPE_OF_ROLE = {"user": "human", "assistant": "ai", "developer": "system"}


class Message(dict[str, Any]):
    """A dict that a model client accepts as it is, and that reads like a LangChain message.

    The id is an attribute and not a key, since clients refuse keys that they do not know. LangChain
    converts a dict by copying it, popping the role and reading the rest, so then alone the id is a key.
    """

    __slots__ = ("id",)
    id: str | None

    def __init__(self, fields: Any = (), id: str | None = None) -> None:
        super().__init__(fields)
        self.id = id

    def copy(self) -> "Message":
        """A shallow copy with the same id, so that writing it replaces this message."""
        return Message(self, self.id)

    def pop(self, key: str, /, *default: Any) -> Any:
        if key == "role" and key in self and self.id is not None:
            self.setdefault("id", self.id)
        return super().pop(key, *default)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "role" and key not in self:  # It is fit for a client again.
            self.id = super().pop("id", self.id)
        super().__setitem__(key, value)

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
        """In LangChain's form, which its tools take. The key "tool_calls" has them as the client gave them."""
        return [_as_tool_call(call) for call in self.get("tool_calls") or ()]

    def pretty_print(self) -> None:
        print(f"[{self.type}] {self.text}")
        for call in self.tool_calls:
            print(f"  calls {call}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (dict(self), self.id)


def _as_tool_call(call: Any) -> Any:
    if not isinstance(call, dict):
        return call
    if "function" not in call:
        return {**call, "type": "tool_call"} if "args" in call else call
    args: Any = call["function"].get("arguments") or {}
    with suppress(TypeError, ValueError):  # A model may write broken JSON; its text is then all there is.
        args = json.loads(args)
    return {"name": call["function"].get("name"), "args": args, "id": call.get("id"), "type": "tool_call"}

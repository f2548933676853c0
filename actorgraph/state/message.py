"""The chat message that `add_messages` makes of a string, a pair or a dict."""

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

    @property
    def type(self) -> str:
        role: str = self["role"]
        return _TYPE_OF_ROLE.get(role, role)

    @property
    def tool_calls(self) -> list[Any]:
        return self.get("tool_calls") or []

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (dict(self), self.id)

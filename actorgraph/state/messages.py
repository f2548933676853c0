"""`add_messages`: a reducer for chat histories that honours ids."""

import os
from collections.abc import Mapping
from operator import attrgetter
from typing import Annotated, Any, Final, TypedDict

from msgspec import Struct

from actorgraph.errors import InvalidUpdateError
from actorgraph.state.copies import copy
from actorgraph.state.message import Message

REMOVE_ALL_MESSAGES: Final = "__remove_all__"
_ROLE_OF_TYPE = {"human": "user", "ai": "assistant"}
_id_of = attrgetter("id")


class RemoveMessage(Struct, frozen=True):
    """Written to a history, removes the message with this id. LangChain's class works too."""

    id: str

    @property
    def type(self) -> str:
        return "remove"


def add_messages(left: Any, right: Any) -> list[Any]:
    """`left` followed by `right`, where a message whose id is already there replaces or removes it."""
    return merge_messages(_listed(as_messages(left)), as_messages(right))


def as_messages(written: Any) -> Any:
    """One message or a list of them, each with an id."""
    return [_as_message(item) for item in written] if isinstance(written, list) else _as_message(written)


def merge_messages(history: list[Any], written: Any) -> list[Any]:
    """`add_messages` for messages that have their ids. Changes neither argument."""
    written = _listed(written)
    ids = set(map(_id_of, written))
    is_new = len(ids) == len(written) and ids.isdisjoint(map(_id_of, history))
    if is_new and all(message.type != "remove" for message in written):
        return [*history, *written]
    by_id = dict(zip(map(_id_of, history), history, strict=True))
    for message in written:
        if message.type != "remove":
            by_id[message.id] = message
        elif message.id == REMOVE_ALL_MESSAGES:
            by_id.clear()
        elif message.id in by_id:
            by_id[message.id] = None
        else:
            raise ValueError(f"no message has the id {message.id!r}, so it cannot be removed.")
    return [message for message in by_id.values() if message is not None]


def is_message(value: Any) -> bool:
    return isinstance(value, Message) or all(hasattr(value, name) for name in ("id", "type", "content"))


def _listed(messages: Any) -> list[Any]:
    return messages if isinstance(messages, list) else [messages]


def _as_message(item: Any) -> Any:
    if isinstance(item, str):
        item = Message({"role": "user", "content": item})
    elif isinstance(item, RemoveMessage):
        return item
    elif isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
        item = Message({"role": _ROLE_OF_TYPE.get(item[0], item[0]), "content": item[1]})
    elif isinstance(item, Mapping) and not isinstance(item, Message):
        item = _from_mapping(item)
    elif not is_message(item):
        if not (hasattr(item, "role") and hasattr(item, "model_dump")):
            raise InvalidUpdateError(
                f"a {type(item).__name__} is not a message.\n"
                "Write a string, a (role, text) pair, a dict with a 'role' or a LangChain message."
            )
        item = _from_mapping(item.model_dump(exclude_none=True))  # A model client's own reply.
    if item.id is None:
        item = copy(item)  # It may still be shared with the state that it was read from.
        item.id = os.urandom(12).hex()
    return item


def _from_mapping(fields: Mapping[str, Any]) -> Message:
    message = Message(fields)
    message.id = message.pop("id", None)
    role = message.get("role") or message.pop("type", None)
    if not isinstance(role, str):
        raise InvalidUpdateError(f"a message needs a 'role', and this dict has only {list(fields)}.")
    message["role"] = _ROLE_OF_TYPE.get(role, role)
    return message


class MessagesState(TypedDict):
    """A state with one key, a chat history."""

    messages: Annotated[list[Any], add_messages]

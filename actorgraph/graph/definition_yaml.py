"""YAML as plain data. Values are built from the parser's events, so no tag can construct an object."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import yaml

from actorgraph.errors import GraphConfigError
from actorgraph.graph.definition_values import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, brief

_WHOLE = r"[-+]?(?:0|[1-9][0-9]{0,30})"
_FRACTION = rf"(?:{_WHOLE}(?:\.[0-9]*)?|[-+]?\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
# What JSON has and no more, so that `no`, `on`, `1:30`, `010` and dates stay the text they look like.
_SCALARS: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"|~|null|Null|NULL"), lambda text: None),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text.lower() == "true"),
    (re.compile(_WHOLE), int),
    (re.compile(_FRACTION), float),
    (re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"), lambda text: float(text.replace(".", ""))),
]
_TEXT_TAG = "tag:yaml.org,2002:str"


def load_yaml(text: str) -> Any:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _Builder(yaml.parse(text, loader)).document()
    except yaml.MarkedYAMLError as error:
        context = f" {error.context} from {_place(error.context_mark)}" if error.context_mark else ""
        raise GraphConfigError(
            f"at {_place(error.problem_mark)}: this is not valid YAML: {error.problem}{context}.\n"
            "Check the brackets and quotes, and indent with spaces."
        ) from None
    except (yaml.YAMLError, UnicodeError) as error:
        problem = " ".join(str(error).split())
        raise GraphConfigError(f"this is not valid YAML: {problem}. Remove that character.") from None


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"


def _fail(event: Any, problem: str) -> NoReturn:
    raise GraphConfigError(f"at {_place(event.start_mark)}: {problem}")


def _scalar(text: str) -> Any:
    return next((make(text) for pattern, make in _SCALARS if pattern.fullmatch(text)), text)


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        """Each finished anchor's value, and how many values that holds."""
        self._count = 0

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                if found is not None:
                    _fail(event, "a second document starts here. Keep one definition in a file.")
                found = value
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                _fail(event, f"the alias {brief(event.anchor)} has no anchor that ends before it. Add one.")
            value, size = self._anchors[event.anchor]
            self._spend(event, size)
            return value
        before = self._count
        self._spend(event, 1)
        value = self._new_value(event, depth)
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _spend(self, event: Any, values: int) -> None:
        self._count += values
        # Keys are counted here too, so this only stops early what the exact count would refuse.
        if self._count > 2 * MAX_VALUES:
            _fail(event, TOO_MANY)

    def _new_value(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            _fail(event, TOO_DEEP)
        if event.tag not in (None, _TEXT_TAG):
            _fail(event, f"a definition takes no tags, such as {brief(event.tag)}. Remove it or quote it.")
        if isinstance(event, yaml.ScalarEvent):
            return event.value if event.style or event.tag else _scalar(event.value)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._value(item, depth + 1) for item in self._children()]
        return self._mapping(depth + 1)

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        for event in self._children():
            key = self._value(event, depth)
            if isinstance(key, list | dict):
                _fail(event, "a key cannot be a list or a mapping. Write a name.")
            if key in own:
                _fail(event, f"the key {brief(key)} appears twice. Remove or rename one.")
            value = self._value(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                merged = _merged(event, value) | merged
            else:
                own[key] = value
        return merged | own


def _merged(event: Any, value: Any) -> dict[Any, Any]:
    mappings = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in mappings):
        _fail(event, "only mappings can be merged with <<. Give it the alias of one.")
    return {key: item for each in reversed(mappings) for key, item in each.items()}


class _Dumper(yaml.SafeDumper):
    """Quotes whatever this module, or a reader of YAML 1.1, would take for something other than text."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_safe = text.isprintable() and _scalar(text) is text
        return self.represent_scalar(_TEXT_TAG, text, None if is_safe else '"')

    def represent_items(self, items: list[Any]) -> yaml.SequenceNode:
        is_join = [*map(type, items)] == [list, str]
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_join or None)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def dump_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)

"""Definitions as JSON, YAML and TOML text. A format's library is imported when it is first needed."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.definition_values import (
    MAX_BYTES,
    MAX_DEPTH,
    TOO_DEEP,
    TOO_LONG,
    RepeatedKey,
    Value,
    brief,
    within_limits,
)

_SUFFIXES = {".json": "json", ".jsonc": "json", ".yaml": "yaml", ".yml": "yaml", ".toml": "toml"}
_FILE_NAME = r"(?i)[^\n]*\.(?:jsonc?|ya?ml|toml)"
_PREAMBLE = r"(?:\s|(?:#|//)[^\n]*+)*+"
_TOML_START = _PREAMBLE + r"""(?:\[\[?[\w. -]+(?:\]|["'])|[\w."' -]+=)"""
_TOML_LONG_KEY = rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
_JSON_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_JSON_COMMENT = _JSON_STRING + r"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
_JSON_LAST_COMMA = _JSON_STRING + r"|,(?=\s*+[\]}])"
_FENCE = r"(?m)^ {0,3}```[^\n]*\n?"


def parse(source: Any, format: str | None = None) -> Value:
    """The data in a mapping, a file, or text, within the limits."""
    if format is not None:
        _check_format(format)
    if isinstance(source, os.PathLike):
        path = Path(source)
        format = format or _format_of_file(path)
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    if isinstance(source, str | bytes | bytearray):
        source = _load(_without_fence(_as_text(source)), format)
    if source is None:
        raise GraphConfigError("the definition is empty. Give it nodes and edges.")
    return within_limits(source)


def _without_fence(text: str) -> str:
    """The one fenced block of a model's answer, or else the whole answer."""
    parts = re.split(_FENCE, text)
    if len(parts) > 3:
        raise GraphConfigError("the text has several fenced blocks. Put all nodes and edges in one.")
    # Blank lines stand for those before the block, so that errors count lines as the whole text does.
    return text if len(parts) == 1 else "\n" * (parts[0].count("\n") + 1) + parts[1]


def render(data: dict[str, Any], format: str) -> str:
    _check_format(format)
    return _DUMPERS[format](data)


def _check_format(format: Any) -> None:
    if format not in list(_LOADERS):
        raise GraphConfigError(f"there is no format {format!r}. {nearest(format, _LOADERS)}")


def _format_of_file(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise GraphConfigError(f"the suffix {path.suffix!r} names no format. Pass format='json', 'yaml' or 'toml'.")
    return _SUFFIXES[path.suffix.lower()]


def _as_text(source: str | bytes | bytearray) -> str:
    if len(source) > MAX_BYTES:
        raise GraphConfigError(TOO_LONG)
    try:
        return source.removeprefix("\ufeff") if isinstance(source, str) else source.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise GraphConfigError(f"at line {line}: the text is not UTF-8. Save it as UTF-8.") from None


def _load(text: str, format: str | None) -> Any:
    if re.fullmatch(_PREAMBLE, text):
        return None
    if re.fullmatch(_FILE_NAME, text) and ": " not in text:
        raise GraphConfigError(f"{brief(text)} was taken as the definition itself. Pass a file as a Path.")
    try:
        return (_LOADERS[format] if format else _loader_for(text))(text)
    except RecursionError:
        raise GraphConfigError(TOO_DEEP) from None
    except GraphConfigError as error:
        if "\xa0" not in text:
            raise
        line = text.count("\n", 0, text.index("\xa0")) + 1
        raise GraphConfigError(f"{error} Line {line} has a no-break space, which is not a space.") from None


def _loader_for(text: str) -> Callable[[str], Any]:
    if re.match(_PREAMBLE + r"(?:\{|/\*)", text):
        return _load_braces
    return _load_toml if re.match(_TOML_START, text) else _load_yaml


def _load_braces(text: str) -> Any:
    """JSON, or YAML in its flow style, which also takes bare words and single quotes."""
    try:
        return _load_json(text)
    except GraphConfigError:
        if re.match(_PREAMBLE + r'(?:\{\s*"|/\*)', text):
            raise
    return _load_yaml(text)


def _load_json(text: str) -> Any:
    for pattern in (_JSON_COMMENT, _JSON_LAST_COMMA):
        # Blanked, not cut, so that errors keep their line and column.
        text = re.sub(pattern, lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise GraphConfigError(
            f"at line {error.lineno}, column {error.colno}: this is not valid JSON: {error.msg}.\n"
            "Check the commas, brackets and quotes."
        ) from None
    except ValueError:
        raise GraphConfigError("a number has thousands of digits. Write a smaller one.") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> Any:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        return RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return mapping


def _load_yaml(text: str) -> Any:
    from actorgraph.graph.definition_yaml import load_yaml

    return load_yaml(text)


def _load_toml(text: str) -> Any:
    import tomllib

    # The parser takes quadratic time over the parts of a dotted key.
    if re.search(_TOML_LONG_KEY, text):
        raise GraphConfigError(TOO_DEEP)
    try:
        return tomllib.loads(text + "\n")  # So that an error on the last line has its number.
    except ValueError as error:
        raise GraphConfigError(
            f"this is not valid TOML: {str(error)[:300]}.\nCheck the quotes, and that no key appears twice."
        ) from None


def _dump_json(data: dict[str, Any]) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def _dump_yaml(data: dict[str, Any]) -> str:
    from actorgraph.graph.definition_yaml import dump_yaml

    return dump_yaml(data)


def _dump_toml(data: dict[str, Any]) -> str:
    import tomli_w

    _refuse_null(Value(data))
    # As a pair, each edge would be spread over four lines.
    edges = [{"from": each[0], "to": each[1]} if isinstance(each, list) else each for each in data["edges"]]
    return tomli_w.dumps(data | {"edges": edges})


def _refuse_null(value: Value) -> None:
    if value.data is None:
        value.fail("TOML has no null. Leave this value out, or write JSON or YAML.")
    if isinstance(value.data, dict | list):
        for each in value.entries().values() if isinstance(value.data, dict) else value.items():
            _refuse_null(each)


_LOADERS = {"json": _load_json, "yaml": _load_yaml, "toml": _load_toml}
_DUMPERS = {"json": _dump_json, "yaml": _dump_yaml, "toml": _dump_toml}

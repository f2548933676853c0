"""Pieces of the sentences that an operator reads."""

from collections.abc import Iterable
from typing import NamedTuple


class Reason(NamedTuple):
    kind: str
    """One word for programs. docs/observing.md lists them."""
    text: str


def encodable(text: str) -> str:
    """A lone surrogate is legal in a name, and in neither UTF-8 nor JSON."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("sh") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def span(seconds: float) -> str:
    seconds = max(seconds, 0.0)
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def cause(error: str | None, limit: int = 200) -> str:
    """An error's first line, to go inside a sentence."""
    return clip((error or "unknown").partition("\n")[0].rstrip("."), limit)


def listed(names: Iterable[str]) -> str:
    """Such as "'a', 'b', 'c' and 2 more"."""
    unique = [repr(name) for name in dict.fromkeys(names)]
    if len(unique) > 4:
        unique[3:] = [f"{len(unique) - 3} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))

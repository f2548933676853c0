"""Pieces of the sentences that an operator reads."""

from collections.abc import Iterable


def encodable(text: str) -> str:
    """A lone surrogate is legal in a name, and in neither UTF-8 nor JSON."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'es' if number != 1 and noun.endswith('sh') else 's' * (number != 1)}"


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
    line = (error or "unknown").partition("\n")[0].rstrip(".")
    return line if len(line) <= limit else line[: limit - 1] + "…"


def listed(names: Iterable[str]) -> str:
    unique = [repr(name) for name in dict.fromkeys(names)]
    if len(unique) > 4:
        unique[3:] = [f"{len(unique) - 3} more"]
    return " and ".join(filter(None, (", ".join(unique[:-1]), *unique[-1:])))

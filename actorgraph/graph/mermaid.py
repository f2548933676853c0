"""A picture as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from actorgraph.graph.picture import Arrow, Figure, Picture

_SHAPES = {"node": '["{}"]', "end": '(["{}"])', "join": '{{{{"{}"}}}}', "anywhere": '{{"{}"}}'}
_LINES = {"plain": "-->", "join": "==>"}
# Strokes alone, so that the text stays readable in light and dark themes.
_STYLES = {
    "injected": "stroke:#2a9d58,stroke-width:2px,stroke-dasharray:6 3",
    "planned": "stroke:#2b87d9,stroke-width:2px,stroke-dasharray:2 3",
    "gated": "stroke:#e08a00,stroke-width:3px",
}


def as_mermaid(picture: Picture) -> str:
    return "\n".join(["flowchart TD", *_statements(picture, "n", "    ")]) + "\n"


def _statements(picture: Picture, prefix: str, indent: str) -> Iterator[str]:
    """Ids are numbers, so that no name can be taken for a keyword or for another name."""
    for position, figure in enumerate(picture.figures):
        yield from _figure(figure, f"{prefix}{position}", indent)
    for arrow in picture.arrows:
        words = _words(arrow, picture)
        line = _LINES.get(arrow.kind, "-.->") + (f'|"{_escaped(words)}"|' if words else "")
        yield f"{indent}{prefix}{arrow.source} {line} {prefix}{arrow.target}"


def _figure(figure: Figure, key: str, indent: str) -> Iterator[str]:
    title = _escaped(figure.title)
    if figure.inside:
        # Mermaid leaves room for one line only above a subgraph.
        notes = ", ".join(note for note in figure.notes if note != "subgraph")
        title += f" ({_escaped(notes)})" if notes else ""
        yield f'{indent}subgraph {key} ["{title}"]'
        yield f"{indent}    direction TB"
        yield from _statements(figure.inside, f"{key}_", indent + "    ")
        yield f"{indent}end"
    else:
        text = title + "".join(f"<br/><i>{_escaped(note)}</i>" for note in figure.notes)
        yield f"{indent}{key}{_SHAPES[figure.kind].format(text)}"
    if style := _STYLES.get("gated" if figure.is_gated else figure.origin):
        yield f"{indent}style {key} {style}"


def _words(arrow: Arrow, picture: Picture) -> str:
    label = "" if arrow.label == picture.figures[arrow.target].title else arrow.label
    notes = ", ".join(arrow.notes)
    return f"{label} ({notes})".strip() if notes else label


def _escaped(text: str) -> str:
    """Entity codes for all that Mermaid, Markdown or HTML could read as syntax."""
    unsafe = r"[^\w ,()\x80-\U0010ffff]|(?<![^\W_])_|_(?![^\W_])|^ | $|(?<= ) |(?<=\d)\)|(?<=direction) |[°¶]"
    return re.sub(unsafe, lambda match: f"#{ord(match[0])};", text)

"""Drawings of a graph, or of the outline that a checkpoint keeps of one. None needs a network."""

from collections.abc import Mapping
from typing import Any

from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.mermaid import as_mermaid
from actorgraph.graph.picture import Picture, picture_of_outline


def draw(picture: Picture, format: str) -> str:
    painters = {"mermaid": as_mermaid, "ascii": _as_text}
    if format not in painters:
        raise GraphConfigError(f"there is no drawing format {format!r}. {nearest(format, painters)}")
    return painters[format](picture)


def draw_outline(outline: Mapping[str, Any], format: str) -> str:
    """Draw a stored `Topology.outline` as "mermaid" or "ascii", without the application's code."""
    return draw(picture_of_outline(outline), format)


def _as_text(picture: Picture) -> str:
    # Imported here, so that a program that draws nothing never loads the layout library.
    from actorgraph.graph.text_drawing import as_text

    return as_text(picture)

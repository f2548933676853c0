"""Drawings of a graph, or of the outline that a checkpoint keeps of one. None needs a network."""

from collections.abc import Mapping
from typing import Any

from actorgraph.errors import GraphConfigError, nearest
from actorgraph.graph.mermaid import as_mermaid
from actorgraph.graph.picture import Gates, Picture, picture_of, picture_of_outline
from actorgraph.graph.topology import Topology


def draw_mermaid(topology: Topology, *, gates_before: Gates = (), gates_after: Gates = ()) -> str:
    return as_mermaid(picture_of(topology, gates_before, gates_after))


def draw_ascii(topology: Topology, *, gates_before: Gates = (), gates_after: Gates = ()) -> str:
    return _as_text(picture_of(topology, gates_before, gates_after))


def notebook_bundle(topology: Topology, *, gates_before: Gates = (), gates_after: Gates = ()) -> dict[str, str]:
    """For `_repr_mimebundle_`. JupyterLab draws the Mermaid itself; other front ends show the text."""
    picture = picture_of(topology, gates_before, gates_after)
    return {"text/vnd.mermaid": as_mermaid(picture), "text/plain": _as_text(picture)}


def draw_outline(outline: Mapping[str, Any], format: str) -> str:
    """Draw a stored `Topology.outline` as "mermaid" or "ascii", without the application's code."""
    painters = {"mermaid": as_mermaid, "ascii": _as_text}
    if format not in painters:
        raise GraphConfigError(f"there is no drawing format {format!r}. {nearest(format, painters)}")
    return painters[format](picture_of_outline(outline))


def _as_text(picture: Picture) -> str:
    # Imported here, so that a program that draws nothing never loads the layout library.
    from actorgraph.graph.text_drawing import as_text

    return as_text(picture)

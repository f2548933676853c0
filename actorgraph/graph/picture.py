"""What a drawing shows, whichever way it is drawn. Every string in it is safe to print."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from msgspec import Struct

from actorgraph.commands import END, START
from actorgraph.graph.topology import Topology, with_gates

_NOTES = {"subgraph": "subgraph", "defer": "deferred", "pause_before": "pauses before", "pause_after": "pauses after"}


class Figure(Struct):
    """A node, an end, the point where a join's sources meet, or where an open router leads."""

    title: str
    kind: Literal["node", "end", "join", "anywhere"] = "node"
    notes: list[str] = []
    origin: str = "compiled"
    is_gated: bool = False
    inside: "Picture | None" = None


class Arrow(Struct, frozen=True):
    """`source` and `target` are positions in `Picture.figures`."""

    source: int
    target: int
    kind: str
    label: str = ""
    origin: str = "compiled"

    @property
    def notes(self) -> list[str]:
        """What neither the label nor the figures at its ends tell."""
        kinds = [self.kind] if self.kind in ("goto", "fallback") else []
        return kinds if self.origin == "compiled" else [*kinds, self.origin]


class Picture:
    def __init__(self) -> None:
        self.figures: list[Figure] = []
        self.arrows: dict[Arrow, None] = {}
        self._positions: dict[Any, int] = {}
        self.position(START)

    def position(self, key: Any, figure: Figure | None = None) -> int:
        """Where a figure is, adding it if it is new. A node's key is its name."""
        if key not in self._positions:
            self._positions[key] = len(self.figures)
            self.figures.append(figure or Figure(visible(key), "end" if key in (START, END) else "node"))
        return self._positions[key]

    def figure(self, name: str) -> Figure:
        return self.figures[self.position(name)]

    def add_node(self, name: str, entry: Mapping[str, Any]) -> None:
        """`entry` is the node's part of an outline."""
        figure = self.figure(name)
        figure.origin = entry.get("origin", "compiled")
        figure.notes = [] if figure.origin == "compiled" else [visible(figure.origin)]
        figure.notes += [note for mark, note in _NOTES.items() if mark in entry]
        figure.is_gated = "pause_before" in entry or "pause_after" in entry

    def add_edge(self, source: str, target: str, kind: str, label: str | None, origin: str) -> None:
        text = "" if label is None else visible(label)
        self.arrows[Arrow(self.position(source), self.position(target), kind, text, origin)] = None

    def add_join(self, source: str, target: str, sources: tuple[str, ...], origin: str) -> None:
        meeting = self.position(("join", target, sources), Figure("all of", "join"))
        self.arrows[Arrow(self.position(source), meeting, "join", "", origin)] = None
        self.arrows[Arrow(meeting, self.position(target), "join")] = None

    def add_open_router(self, source: str, router: str) -> None:
        anywhere = self.position(("anywhere", source), Figure("any node", "anywhere"))
        self.arrows[Arrow(self.position(source), anywhere, "conditional", visible(f"{router}()"))] = None


def visible(text: str) -> str:
    """`text` with newlines, terminal escapes and other invisible characters spelt out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text) or "''"


def picture_of(
    topology: Topology, before: Collection[str], after: Collection[str], within: tuple[Topology, ...] = ()
) -> Picture:
    """With its gates and subgraphs. `within` holds the enclosing graphs, since an edit can put one inside itself."""
    picture = picture_of_outline(with_gates(topology.outline, before, after), topology.first_outline)
    within = (*within, topology)
    for name, node in topology.nodes.items():
        if (graph := node.subgraph) and graph.topology not in within:
            gates = graph.interrupt_before, graph.interrupt_after
            picture.figure(name).inside = picture_of(graph.topology, *gates, within)
    return picture


def picture_of_outline(outline: Mapping[str, Any], first: Mapping[str, Any] | None = None) -> Picture:
    """Edges that the `first` outline lacks are marked as injected."""
    picture = Picture()
    for name, entry in outline.items():
        picture.add_node(name, entry)
    compiled = {(source, *edge) for source, entry in (first or outline).items() for edge in entry["edges"]}
    for source, entry in outline.items():
        joins = iter(entry.get("joins", ()))
        for target, kind, label in entry["edges"]:
            origin = "compiled" if (source, target, kind, label) in compiled else "injected"
            # An edge records no origin, but one that touches a planned node can only have been planned.
            if "planned" in (picture.figure(source).origin, picture.figure(target).origin):
                origin = "planned"
            if kind == "join":
                picture.add_join(source, target, tuple(next(joins, ())), origin)
            else:
                picture.add_edge(source, target, kind, label, origin)
        for router in entry.get("routers", ()):
            picture.add_open_router(source, router)
    return picture

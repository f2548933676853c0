"""What a drawing shows, whichever way it is drawn. Every string in it is safe to print."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct

from actorgraph.commands import END, START
from actorgraph.graph.calls import name_of
from actorgraph.graph.parts import Node
from actorgraph.graph.topology import Topology

Gates = Collection[str] | None
"""Names of nodes, or "*" for all of them."""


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

    def add_node(self, name: str, origin: str) -> None:
        self.figure(name).origin = origin
        if origin != "compiled":
            self.figure(name).notes.append(visible(origin))

    def add_edge(self, source: str, target: str, kind: str, label: Any, origin: str) -> None:
        start, end = self.position(source), self.position(target)
        if kind == "join":
            meeting = self.position(("join", target, label), Figure("all of", "join"))
            self.arrows[Arrow(start, meeting, kind, "", origin)] = None
            self.arrows[Arrow(meeting, end, kind)] = None
        else:
            text = visible(str(label)) if kind == "conditional" else ""
            self.arrows[Arrow(start, end, kind, text, origin)] = None

    def add_open_router(self, source: str, router: str) -> None:
        anywhere = self.position(("anywhere", source), Figure("any node", "anywhere"))
        self.arrows[Arrow(self.position(source), anywhere, "conditional", visible(f"{router}()"))] = None


def visible(text: str) -> str:
    """`text` with newlines, terminal escapes and other invisible characters spelt out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text) or "''"


def picture_of_outline(outline: Mapping[str, Any]) -> Picture:
    picture = Picture()
    for name, entry in outline.items():
        picture.add_node(name, entry.get("origin", "compiled"))
    for source, entry in outline.items():
        for target, kind, label, *_ in entry["edges"]:
            picture.add_edge(source, target, kind, label, _later_origin(picture, source, target, "compiled"))
    return picture


def picture_of(topology: Topology, before: Gates, after: Gates, within: tuple[Topology, ...] = ()) -> Picture:
    """`within` holds the enclosing graphs, since an edit can put a graph inside itself."""
    picture = Picture()
    for name, node in topology.nodes.items():
        picture.add_node(name, node.origin)
        _describe(picture.figure(name), node, _is_among(name, before), _is_among(name, after))
        if (graph := node.subgraph) is not None and graph.topology not in (inside := (*within, topology)):
            gates = graph.interrupt_before, graph.interrupt_after
            picture.figure(name).inside = picture_of(graph.topology, *gates, inside)
    _add_edges(picture, topology)
    for source, branches in topology.branches.items():
        for branch in branches:
            if branch.router and branch.paths is None:
                picture.add_open_router(source, name_of(branch.router.fn))
    return picture


def _is_among(name: str, gates: Gates) -> bool:
    names: Iterable[str] = (gates,) if isinstance(gates, str) else gates or ()
    return name in names or "*" in names


def _describe(figure: Figure, node: Node, pauses_before: bool, pauses_after: bool) -> None:
    facts = {
        "subgraph": node.subgraph is not None,
        "deferred": node.defer,
        "pauses before": pauses_before,
        "pauses after": pauses_after,
    }
    figure.notes += [note for note, holds in facts.items() if holds]
    figure.is_gated = pauses_before or pauses_after


def _add_edges(picture: Picture, topology: Topology) -> None:
    first = topology.first_outline
    compiled = {(name, *edge[:3]) for name, entry in (first or {}).items() for edge in entry["edges"]}
    for source, target, kind, label in topology.edges():
        is_first = not first or (source, target, kind, str(label) if kind == "conditional" else None) in compiled
        origin = "compiled" if is_first else _later_origin(picture, source, target, "injected")
        picture.add_edge(source, target, kind, label, origin)


def _later_origin(picture: Picture, source: str, target: str, otherwise: str) -> str:
    """An edge records no origin, but one that touches a planned node can only have been planned."""
    is_planned = "planned" in (picture.figure(source).origin, picture.figure(target).origin)
    return "planned" if is_planned else otherwise

"""Places the boxes and labels of a picture in layers. fast-sugiyama chooses the layers and their order."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from fast_sugiyama import from_edges
from msgspec import Struct
from wcwidth import wcswidth

from actorgraph.graph.picture import Arrow, Figure, Picture
from actorgraph.graph.walks import finish_order

_GAP = 2


class Block(Struct, eq=False):
    """A box, a label or, with no lines, a point that a long edge passes through."""

    lines: list[str] = []
    corners: str = ""
    """The top and bottom corner characters of a box."""
    reach: int = 0
    """How many columns it takes on each side of `x`."""
    x: int = 0
    layer: int = 0
    order: float = 0.0


class Link(Struct, frozen=True):
    """A part of an edge. Once laid out, `lower` is in the layer right below `upper`."""

    upper: Block
    lower: Block
    points_up: bool


class Wire(Struct, eq=False):
    """Links that share a line, since they have one source or one target. Ports are offsets from `x`."""

    points_up: bool
    uppers: dict[Block, int] = {}
    lowers: dict[Block, int] = {}


class Layer(Struct):
    blocks: list[Block] = []
    wires: list[Wire] = []
    """Those that lead to the next layer."""


def width_of(text: str) -> int:
    return max(wcswidth(text), 0)


def lay_out(picture: Picture) -> Iterator[list[Layer]]:
    """The layers of each connected part."""
    boxes = [_box(figure) for figure in picture.figures]
    for blocks, links in _parts(boxes, list(_links(picture, boxes))):
        links = _ranked(blocks, links) if links else []
        layers = [Layer() for _ in range(1 + max(block.layer for block in blocks))]
        for block in sorted(blocks, key=lambda block: block.order):
            layers[block.layer].blocks.append(block)
        for wire in _wires(links):
            layers[next(iter(wire.uppers)).layer].wires.append(wire)
        for layer in layers:
            _assign_ports(layer.wires)
        _assign_columns(layers)
        yield layers


def _box(figure: Figure) -> Block:
    lines = [figure.title, *(f"({note})" for note in figure.notes)]
    corners = {"node": "++", "end": ".'"}.get(figure.kind, "**")
    return Block(lines, corners, max(map(width_of, lines)) // 2 + 2)


def _caption(arrow: Arrow) -> str:
    label = f"[{arrow.label}]" if arrow.label else ""
    return f"{label} ({', '.join(arrow.notes)})".strip() if arrow.notes else label


def _links(picture: Picture, boxes: list[Block]) -> Iterator[Link]:
    """Links that all lead down: an edge that closes a loop is turned round, and a caption is a block."""
    targets = defaultdict(list)
    for arrow in picture.arrows:
        targets[arrow.source].append(arrow.target)
    finished = finish_order(range(len(boxes)), targets)
    for arrow in picture.arrows:
        points_up = finished[arrow.source] < finished[arrow.target]
        upper, lower = (boxes[end] for end in (arrow.source, arrow.target)[:: -1 if points_up else 1])
        caption = _caption(arrow)
        # This keeps a loop apart from the edge beside it, and makes a label wide enough to turn round in.
        if upper is lower or (points_up and not caption):
            caption = f"{caption} (loop)".lstrip()
        if not caption:
            yield Link(upper, lower, points_up)
            continue
        label = Block([caption], reach=width_of(caption) // 2 + 1)
        yield Link(upper, label, points_up)
        yield Link(upper, label, True) if upper is lower else Link(label, lower, points_up)


def _parts(boxes: list[Block], links: list[Link]) -> Iterator[tuple[list[Block], list[Link]]]:
    touching = defaultdict(list)
    for link in links:
        touching[link.upper].append(link)
        touching[link.lower].append(link)
    seen: set[Block] = set()
    for box in boxes:
        if box in seen:
            continue
        blocks = [box]
        seen.add(box)
        for block in blocks:
            ends = dict.fromkeys(end for link in touching[block] for end in (link.upper, link.lower))
            blocks += [end for end in ends if end not in seen]
            seen.update(ends)
        yield blocks, list(dict.fromkeys(link for block in blocks for link in touching[block]))


def _ranked(blocks: list[Block], links: list[Link]) -> list[Link]:
    """Set each block's layer and order, add the points that long links pass, and cut the links there."""
    numbers = {block: number for number, block in enumerate(blocks)}
    pairs = dict.fromkeys((numbers[link.upper], numbers[link.lower]) for link in links)
    ((positions, _, _, steps),) = from_edges(list(pairs), dummy_vertices=True)
    placed: dict[int | str, Block] = {number: block for block, number in numbers.items()}
    heights = {y: layer for layer, y in enumerate(sorted({y for _, (_, y) in positions}, reverse=True))}
    for number, (x, y) in positions:
        if number not in placed:
            placed[number] = Block()
            blocks.append(placed[number])
        placed[number].layer, placed[number].order = heights[y], x
    routes = _routes([(placed[upper], placed[lower]) for upper, lower in steps or ()])
    return [Link(*ends, link.points_up) for link in links for ends in pairwise(routes[link.upper, link.lower])]


def _routes(steps: list[tuple[Block, Block]]) -> dict[tuple[Block, Block], list[Block]]:
    """The blocks along each link, by its two ends."""
    below = dict(steps)
    routes = {}
    for upper, lower in steps:
        if upper.lines:
            route = [upper, lower]
            while not route[-1].lines:
                route.append(below[route[-1]])
            routes[upper, route[-1]] = route
    return routes


def _wires(links: list[Link]) -> list[Wire]:
    """Group links so that, on any wire, every upper block is linked to every lower one."""
    present = set(links)
    # A node's loop to itself keeps its own two lines, side by side.
    shared = {link for link in links if Link(link.upper, link.lower, not link.points_up) not in present}
    fans = Counter((link.upper, link.points_up) for link in shared)
    wires: dict[tuple[Block, bool, bool], Wire] = {}
    for link in links:
        fans_out = link in shared and fans[link.upper, link.points_up] > 1
        key = (link.upper if fans_out else link.lower, fans_out, link.points_up)
        wire = wires.setdefault(key, Wire(link.points_up))
        wire.uppers[link.upper] = wire.lowers[link.lower] = 0
    return list(wires.values())


def _assign_ports(wires: list[Wire]) -> None:
    """Give each wire its own even column on a block, in the order of where the wires lead."""
    for sides in ([(w.uppers, w.lowers) for w in wires], [(w.lowers, w.uppers) for w in wires]):
        by_block = defaultdict(list)
        for near, _ in sorted(sides, key=lambda side: _middle(side[1])):
            for block in near:
                by_block[block].append(near)
        for block, users in by_block.items():
            for index, ports in enumerate(users):
                ports[block] = 2 * (index - len(users) // 2)
            block.reach = max(block.reach, 2 * (len(users) // 2) + bool(block.corners))


def _middle(ports: dict[Block, int]) -> tuple[float, int]:
    return sum(block.order for block in ports) / len(ports), sum(ports.values())


def _assign_columns(layers: list[Layer]) -> None:
    """Fit the library's evenly spaced layout to real widths. What it aligned stays aligned."""
    from_left, from_right = _packed(layers, 1), _packed(layers, -1)
    blocks = [block for layer in layers for block in layer.blocks]
    for block in blocks:
        block.x = (from_left[block.order] - from_right[-block.order]) // 4 * 2
    margin = min(block.x - block.reach for block in blocks) // 2 * 2
    for block in blocks:
        block.x -= margin


def _packed(layers: list[Layer], side: int) -> dict[float, int]:
    """The least even column for each of the library's positions, counted from one side."""
    needs: dict[float, list[tuple[float, int]]] = {side * b.order: [] for each in layers for b in each.blocks}
    for layer in layers:
        for one, other in pairwise(layer.blocks[::side]):
            room = one.reach + other.reach + _GAP
            needs[side * other.order].append((side * one.order, room + room % 2))
    columns: dict[float, int] = {}
    column = 0
    for order in sorted(needs):
        column = columns[order] = max([column, *(columns[before] + room for before, room in needs[order])])
    return columns

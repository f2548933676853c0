"""A picture as text. Lines meet only at a `+`; anywhere else they cross."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from actorgraph.graph.picture import Picture
from actorgraph.graph.text_layout import Block, Layer, Wire, lay_out, width_of


class _Canvas:
    def __init__(self) -> None:
        self._rows: dict[int, dict[int, str]] = defaultdict(dict)

    def put(self, x: int, y: int, text: str) -> None:
        """Text takes one cell and empties those that it covers, so that wide characters keep their room."""
        self._rows[y] |= dict.fromkeys(range(x, x + width_of(text)), "") | {x: text}

    def mark(self, x: int, y: int, character: str) -> None:
        self._rows[y][x] = character

    def down(self, x: int, start: int, stop: int) -> None:
        for y in range(start, stop):
            self._rows[y][x] = "|"

    def across(self, y: int, columns: list[int]) -> None:
        """Join some columns, passing behind the lines in between."""
        row = self._rows[y]
        for x in range(min(columns), max(columns)):
            row.setdefault(x, "-")
        row |= dict.fromkeys(columns, "+")

    def __str__(self) -> str:
        rows = (row for _, row in sorted(self._rows.items()))
        return "\n".join("".join([row.get(x, " ") for x in range(max(row) + 1)]).rstrip() for row in rows)


def as_text(picture: Picture) -> str:
    return "\n\n".join(_sections(picture, ())) + "\n"


def _sections(picture: Picture, path: tuple[str, ...]) -> Iterator[str]:
    if path:
        yield f"Subgraph {' > '.join(path)}:"
    yield from map(_draw, lay_out(picture))
    for figure in picture.figures:
        if figure.inside:
            yield from _sections(figure.inside, (*path, figure.title))


def _draw(layers: list[Layer]) -> str:
    canvas, top = _Canvas(), 0
    for layer in layers:
        bottom = top + max(map(_height, layer.blocks))
        for block in layer.blocks:
            _draw_block(canvas, block, top)
        top = _draw_wires(canvas, layer.wires, top, bottom)
    return str(canvas)


def _height(block: Block) -> int:
    return len(block.lines) + len(block.corners)


def _draw_block(canvas: _Canvas, block: Block, top: int) -> None:
    left, inner = block.x - block.reach, 2 * block.reach - 1
    if not block.corners:
        for text in block.lines:
            canvas.put(block.x - width_of(text) // 2, top, text)
        return
    for corner, y in zip(block.corners, (top, top + _height(block) - 1), strict=True):
        canvas.put(left, y, corner + "-" * inner + corner)
    for y, text in enumerate(block.lines, top + 1):
        spare = inner - width_of(text)
        canvas.put(left, y, f"|{' ' * (spare // 2)}{text}{' ' * (spare - spare // 2)}|")


def _columns(ports: dict[Block, int]) -> list[int]:
    return [block.x + offset for block, offset in ports.items()]


def _draw_wires(canvas: _Canvas, wires: list[Wire], top: int, bottom: int) -> int:
    """Draw from the layer between `top` and `bottom` down to the next, and return where that starts."""
    tracks, detours = _tracks(wires)
    first = bottom + 1
    last = first + max(tracks.values(), default=-1) + 1 + 2 * bool(detours)
    turns = []
    for wire in wires:
        row = first + tracks[wire] if wire in tracks else last
        for block, offset in wire.uppers.items():
            canvas.down(block.x + offset, top + _height(block), row)
            if wire.points_up and block.corners:
                canvas.mark(block.x + offset, top + _height(block), "^")
        drops = []
        for block, offset in wire.lowers.items():
            x = block.x + offset
            drops.append(x + (x in detours))
            canvas.down(drops[-1], row, last)
            canvas.mark(x, last, "v" if block.corners and not wire.points_up else "|")
        if wire in tracks:
            turns.append((row, _columns(wire.uppers) + drops))
    for row, columns in [*turns, *((last - 1, [x, x + 1]) for x in detours)]:
        canvas.across(row, columns)
    return last + 1


def _tracks(wires: list[Wire]) -> tuple[dict[Wire, int], set[int]]:
    """A row for each wire that bends, and the columns that a wire must reach by way of the next one.

    A wire that ends in a column turns below the wire that starts there. Where wires wait for each other
    in a ring, one of them comes down the odd column beside its own, which no port ever has.
    """
    pending = [wire for wire in wires if len({*_columns(wire.uppers), *_columns(wire.lowers)}) > 1]
    starts = {x: wire for wire in pending for x in _columns(wire.uppers)}
    above = {w: {x: starts[x] for x in _columns(w.lowers) if starts.get(x, w) is not w} for w in pending}
    tracks: dict[Wire, int] = {}
    detours: set[int] = set()
    taken: dict[int, set[int]] = defaultdict(set)
    while pending:
        ready = [wire for wire in pending if all(other in tracks for other in above[wire].values())]
        for wire in ready or pending[:1]:
            detours.update(x for x, other in above[wire].items() if other not in tracks)
            least = max((tracks.get(other, -1) + 1 for other in above[wire].values()), default=0)
            columns = _columns(wire.uppers) + _columns(wire.lowers)
            span = range(min(columns), max(columns) + 2 + (max(columns) in detours))
            tracks[wire] = next(track for track in count(least) if taken[track].isdisjoint(span))
            taken[tracks[wire]].update(span)
        pending = [wire for wire in pending if wire not in tracks]
    return tracks, detours

"""A picture as text. Lines meet only at a `+`; anywhere else they cross."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

from actorgraph.graph.picture import Picture
from actorgraph.graph.text_layout import Block, Layer, Wire, lay_out, width_of


class _Turn(NamedTuple):
    """A sideways stretch of a wire, with the columns that come down to it and go down from it."""

    row: int
    arriving: list[int]
    leaving: list[int]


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
    turns = _turns(wires, bottom + 1)
    last = 1 + max((each[-1].row for each in turns.values()), default=bottom)
    for wire in wires:
        own = turns.get(wire, [])
        rows = [*(turn.row for turn in own), last]
        for block, offset in wire.uppers.items():
            canvas.down(block.x + offset, top + _height(block), rows[0])
            if wire.points_up and block.corners:
                canvas.mark(block.x + offset, top + _height(block), "^")
        for turn, stop in zip(own, rows[1:], strict=True):
            for x in turn.leaving:
                canvas.down(x, turn.row, stop)
        for block, offset in wire.lowers.items():
            canvas.mark(block.x + offset, last, "v" if block.corners and not wire.points_up else "|")
    for turn in chain.from_iterable(turns.values()):
        canvas.across(turn.row, turn.arriving + turn.leaving)
    return last + 1


def _lead(wire: Wire) -> int:
    """Of wires that bend the same way, the one ahead turns first, and so none crosses it."""
    start = min(_columns(wire.uppers))
    return -start if start < min(_columns(wire.lowers)) else start


def _turns(wires: list[Wire], first_row: int) -> dict[Wire, list[_Turn]]:
    """Where each wire that bends runs sideways.

    A wire that ends in a column turns below the wire that starts there. Where wires wait for each other
    in a ring, one of them first steps aside to a column that no other uses.
    """
    pending = [wire for wire in wires if len({*_columns(wire.uppers), *_columns(wire.lowers)}) > 1]
    pending.sort(key=_lead)
    starts = {x: wire for wire in pending for x in _columns(wire.uppers)}
    above = {w: {starts[x] for x in _columns(w.lowers) if x in starts} - {w} for w in pending}
    used = {x for wire in wires for x in _columns(wire.uppers) + _columns(wire.lowers)}
    turns: dict[Wire, list[_Turn]] = {}
    taken: dict[int, set[int]] = defaultdict(set)

    def turn(wire: Wire, leaving: list[int], after: list[int]) -> None:
        earlier = turns.setdefault(wire, [])
        arriving = earlier[-1].leaving if earlier else _columns(wire.uppers)
        span = range(min(arriving + leaving), max(arriving + leaving) + 1)
        # A row is left free, since one `+` right below another would read as joined to it.
        least = max([first_row - 2, *after, *(each.row for each in earlier)]) + 2
        row = next(row for row in count(least) if taken[row].isdisjoint(span))
        taken[row].update(span)
        earlier.append(_Turn(row, arriving, leaving))

    while pending:
        ready = dict.fromkeys(wire for wire in pending if above[wire] <= turns.keys())
        for wire in ready:
            turn(wire, _columns(wire.lowers), [turns[other][0].row for other in above[wire]])
        if not ready:
            wire = next(each for each in pending if each not in turns and each in above[pending[0]])
            aside = next(x for x in count(max(_columns(wire.uppers)), 2) if x not in used)
            used.add(aside)
            turn(wire, [aside], [])
        pending = [wire for wire in pending if wire not in ready]
    return turns

"""Walks over a directed graph that is given as the successors of each vertex. None recurses, so any size will do."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

_Vertex = TypeVar("_Vertex", bound=Hashable)
Successors = Mapping[_Vertex, Iterable[_Vertex]]


def reached(starts: Iterable[_Vertex], successors: Successors[_Vertex]) -> set[_Vertex]:
    """The starts, and all that they lead to."""
    pending = list(starts)
    found = set(pending)
    while pending:
        for target in successors.get(pending.pop(), ()):
            if target not in found:
                found.add(target)
                pending.append(target)
    return found


def finish_order(roots: Iterable[_Vertex], successors: Successors[_Vertex]) -> dict[_Vertex, int]:
    """Ranks by when a depth-first walk leaves each vertex. An edge closes a loop unless it leads to a lower rank."""
    ranks: dict[_Vertex, int] = {}
    entered: set[_Vertex] = set()
    path: list[_Vertex] = []
    pending = [iter(roots)]
    while pending:
        for target in pending[-1]:
            if target not in entered:
                entered.add(target)
                path.append(target)
                pending.append(iter(successors.get(target, ())))
                break
        else:
            pending.pop()
            if path:
                ranks[path.pop()] = len(ranks)
    return ranks


def predecessors(vertices: Iterable[_Vertex], successors: Successors[_Vertex]) -> dict[_Vertex, list[_Vertex]]:
    """The edges out of `vertices`, turned round."""
    sources: dict[_Vertex, list[_Vertex]] = {}
    for vertex in vertices:
        for target in successors.get(vertex, ()):
            sources.setdefault(target, []).append(vertex)
    return sources


def on_or_after_cycles(vertices: Collection[_Vertex], successors: Successors[_Vertex]) -> set[_Vertex]:
    """What is left after peeling off, again and again, the vertices that none of the others leads to."""
    incoming = dict.fromkeys(vertices, 0)
    for vertex in vertices:
        for target in successors.get(vertex, ()):
            if target in incoming:
                incoming[target] += 1
    free = [vertex for vertex, count in incoming.items() if not count]
    for vertex in free:
        for target in successors.get(vertex, ()):
            if target in incoming:
                incoming[target] -= 1
                if not incoming[target]:
                    free.append(target)
    return set(vertices).difference(free)


def on_cycles(vertices: Collection[_Vertex], successors: Successors[_Vertex]) -> set[_Vertex]:
    suspects = on_or_after_cycles(vertices, successors)
    sources = predecessors(suspects, successors)
    suspects = on_or_after_cycles(suspects, sources)
    cyclic: set[_Vertex] = set()
    for vertex in suspects:  # Some only lead from one cycle to another.
        if vertex not in cyclic and vertex in (below := reached(successors.get(vertex, ()), successors)):
            cyclic |= below & reached([vertex], sources)
    return cyclic

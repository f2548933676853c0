"""Both drawings show every part of a graph, whatever its names hold."""

import random
import re
from itertools import count, pairwise, takewhile

import pytest
from wcwidth import wcswidth

from actorgraph import END, START, GraphConfigError, InMemorySaver, StateGraph
from actorgraph.graph.drawings import draw_outline

AWKWARD = [
    "end",
    'say "hi"',
    "<b>x</b>&amp;",
    "a\nb",
    "\x1b[31m",
    "検索🙂",
    "`*x*`",
    "a-->b|c]",
    "#35;",
    "\u202e",
]


def idle(state):
    return None


def pick(state):
    return END


def chain(names):
    return StateGraph().add_sequence((name, idle) for name in names).add_edge(START, names[0])


@pytest.fixture
def graph():
    builder = chain(["plan", "search"]).add_node("research", chain(["dig"]).compile(interrupt_after=["dig"]))
    builder.add_node("cached", idle).add_node("merge", idle, defer=True, destinations=["review"])
    builder.add_node("review", idle).with_policy("search", fallback="cached")
    builder.add_edge("plan", "research").add_edge(["search", "research"], "merge")
    builder.add_conditional_edges("review", pick, {True: END, False: "plan"})
    builder.add_conditional_edges("cached", pick)
    graph = builder.compile(InMemorySaver(), interrupt_before=["review"])
    with graph.edit() as edit:
        edit.add_node("audit", idle).add_edge("merge", "audit")
    return graph


def mermaid_edges(text):
    labels = dict(re.findall(r'(n[\d_]+) ?[\[({]+"(.*?)"', text))
    titles = {key: re.sub(r"#(\d+);", lambda m: chr(int(m[1])), label) for key, label in labels.items()}
    arrows = re.findall(r'(n[\d_]+) ([-.=]+>)(?:\|"(.*)"\|)? (n[\d_]+)', text)
    return {(titles[source], line, words, titles[target]) for source, line, words, target in arrows}


def test_mermaid_shows_every_part(graph):
    merge, review = "merge<br/><i>deferred</i>", "review<br/><i>pauses before</i>"
    assert mermaid_edges(graph.draw_mermaid()) == {
        (START, "-->", "", "plan"),
        ("plan", "-->", "", "search"),
        ("plan", "-->", "", "research"),
        (START, "-->", "", "dig<br/><i>pauses after</i>"),
        ("search", "==>", "", "all of"),
        ("research", "==>", "", "all of"),
        ("all of", "==>", "", merge),
        ("search", "-.->", "(fallback)", "cached"),
        ("cached", "-.->", "pick()", "any node"),
        (merge, "-.->", "(goto)", review),
        (merge, "-->", "(injected)", "audit<br/><i>injected</i>"),
        (review, "-.->", "True", END),
        (review, "-.->", "False", "plan"),
    }


def test_text_shows_every_part(graph):
    text = graph.draw_ascii()
    for part in ("all of", "any node", "[pick()]", "[True]", "[False]", "(goto)", "(fallback)", "(deferred)"):
        assert part in text
    assert text.count("(injected)") == 2
    assert re.search(r"(?s)\(pauses before\).*Subgraph research:.*dig.*\(pauses after\)", text)
    assert text.isascii()


def test_no_name_reaches_mermaid_as_syntax():
    text = chain(AWKWARD).compile().draw_mermaid()
    for line in text.splitlines()[1:]:
        assert re.fullmatch(r' +n\d+(\(?\["([\w ,()🙂]|#\d+;)+"\]\)?| --> n\d+)', line)
    shown = {target for *_, target in mermaid_edges(text)}
    assert shown == {name if name.isprintable() else ascii(name)[1:-1] for name in AWKWARD}


def test_boxes_stay_square_and_print_nothing_invisible():
    lines = chain([*AWKWARD, "e\u0301"]).compile().draw_ascii().split("\n")
    assert all(line.isprintable() for line in lines)
    for top, middle in pairwise(lines):
        if "+-" in top and middle.count("|") > 1:
            assert wcswidth(middle) == len(top)


def traced(text):
    """The edges that a reader finds by following lines, turning only at a `+`."""
    cells = {(x, y): each for y, line in enumerate(text.splitlines()) for x, each in enumerate(line)}
    boxes, labels = {}, {}
    for y, line in enumerate(text.splitlines()):
        for box in re.finditer(r"\| +(n\d+|__\w+__) +(?=\|)", line):
            boxes |= {(x, y + dy): box[1] for x in range(box.start(), box.end() + 1) for dy in (-1, 0, 1)}
        for label in re.finditer(r"\[\w+\](?: \(loop\))?|\(loop\)", line):
            labels |= {(x, y): range(*label.span()) for x in range(*label.span())}

    def follow(x, y, dy):
        while cells.get((x, y)) == "|" and (x, y) not in boxes:
            y += dy
        if (x, y) in labels:
            onward = [each for each in labels[x, y] if cells.get((each, y + dy)) == "|"]
            back = [each for each in labels[x, y] if cells.get((each, y - dy)) == "|" and each != x]
            dy = dy if onward else -dy
            for each in onward or back:
                yield from follow(each, y + dy, dy)
        elif cells.get((x, y)) == {1: "v", -1: "^"}[dy]:
            yield boxes[x, y + dy]
        elif cells.get((x, y)) == "+" and (x, y) not in boxes:
            for each in joined(cells, x, y):
                yield from follow(each, y + dy, dy)

    starts = [(x, y + dy, dy, name) for (x, y), name in boxes.items() for dy in (-1, 1)]
    return {(name, to) for x, y, dy, name in starts if cells.get((x, y)) == "|" for to in follow(x, y, dy)}


def joined(cells, x, y):
    """The columns of each `+` on one sideways line."""
    yield x
    for dx in (-1, 1):
        along = takewhile(lambda column: cells.get((column, y), " ") in "-+|", count(x + dx, dx))
        yield from (column for column in along if cells[column, y] == "+")


def random_graph(chance, size, span):
    names = [f"n{number}" for number in range(size)]
    builder = StateGraph().add_edge(START, "n0")
    for number, name in enumerate(names):
        builder.add_node(name, idle)
        near = [*names[max(0, number - span // 3) : number + span], END][: span + span // 3]
        for target in chance.choices(near, k=chance.randint(0, 3)):
            if chance.random() < 0.3:
                builder.add_conditional_edges(name, {"x" * chance.randint(1, 9): target})
            else:
                builder.add_edge(name, target)
    return builder.compile(allow_cycles=True, allow_unreachable=True)


def test_following_the_lines_gives_exactly_the_edges():
    chance = random.Random(5)
    for size, span in [*((chance.randint(1, 14), 30) for _ in range(150)), (300, 9)]:
        graph = random_graph(chance, size, span)
        text = graph.draw_ascii()
        assert traced(text) == {(edge.source, edge.target) for edge in graph.edges}, text
        assert all(f" {name} " in text for name in graph.nodes)


def test_a_long_chain_and_a_wide_fan():
    names = [f"n{number}" for number in range(1200)]
    assert chain(names).compile().draw_ascii().count("v") == 1200
    builder = StateGraph()
    for name in names[:300]:
        builder.add_node(name, idle).add_edge(START, name).add_edge(name, END)
    assert builder.compile().draw_ascii().count("v") == 301


def test_a_graph_shows_itself_in_a_notebook(graph):
    assert graph._repr_mimebundle_() == {
        "text/vnd.mermaid": graph.draw_mermaid(),
        "text/plain": graph.draw_ascii(),
    }


@pytest.mark.parametrize("gates", [{}, {"interrupt_before": ["c"], "interrupt_after": "*"}])
def test_a_stored_outline_is_drawn_without_the_code(gates):
    builder = chain(["a", "b"]).add_conditional_edges("b", {"again": "a", "done": END})
    builder.add_node("c", idle, defer=True).add_node("d", idle).add_conditional_edges("c", lambda state: END)
    graph = builder.add_edge(["a", "b"], "c").add_edge(["a", "d"], "c").compile(InMemorySaver(), **gates)
    graph.update_state({"configurable": {"thread_id": "t"}}, {}, as_node="a")
    travel = graph.time_travel("t")
    outline = travel.graph_at(travel.steps()[-1].metadata["step"])
    assert draw_outline(outline, "mermaid") == graph.draw_mermaid()
    text = draw_outline(outline, "ascii")
    assert text == graph.draw_ascii()
    counts = [text.count(words) for words in ("all of", "deferred", "any node", "pauses before", "pauses after")]
    assert counts == [2, 1, 1, *((1, 4) if gates else (0, 0))]
    with pytest.raises(GraphConfigError, match="Did you mean 'mermaid'"):
        draw_outline(outline, "mermad")


def test_planned_parts_are_marked():
    outline = {
        START: {"edges": [["search", "plain", None]]},
        "search": {"runs": "idle", "origin": "planned", "edges": []},
    }
    assert draw_outline(outline, "ascii").count("(planned)") == 2

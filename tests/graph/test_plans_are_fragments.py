"""A planner's nodes and edges, as a model writes them and as a checkpoint keeps them."""

from functools import partial

import pytest

from actorgraph import END, START, GraphConfigError, Plan, RetryPolicy
from actorgraph.graph.definitions import read_fragment, write_fragment


def web_search(state):
    return None


REGISTRY = {"web_search": web_search}
STORED = {"nodes": {"search": {"run": "web_search"}}, "edges": [[START, "search"], ["search", "answer"]]}
JSON = '{"nodes": {"search": "web_search"}, "edges": [["START", "search"], ["search", "answer"]]}'
YAML = "nodes:\n  search: web_search\nedges:\n- {from: START, to: search}\n- [search, answer]\n"


@pytest.mark.parametrize(
    "fragment",
    [STORED, JSON, YAML, str(STORED), f"Here is the plan:\n```json\n{JSON}\n```\nDone.", f"```\n{YAML}```"],
)
def test_a_plan_reads_as_a_model_writes_it(fragment):
    assert write_fragment(read_fragment(fragment, REGISTRY), REGISTRY) == STORED


@pytest.mark.parametrize(
    ("fragment", "message"),
    [
        ({"options": {}}, "no field 'options'"),
        ({"nodes": [{"name": "search"}]}, "a mapping by name"),
        ("I would search the web first.", "a mapping with fields such as nodes, edges"),
        (f"```\n{JSON}\n```\nor\n```\n{JSON}\n```", "several fenced blocks"),
        ('The plan:\n```json\n{"nodes": }\n```', "line 3"),
    ],
)
def test_a_wrong_plan_says_what_to_write(fragment, message):
    with pytest.raises(GraphConfigError, match=message):
        read_fragment(fragment, REGISTRY)


def test_unregistered_code_is_stored_by_name_and_missed_on_reading():
    plan = Plan().add_node("search", web_search, retry_policy=RetryPolicy()).add_edge("search", END)
    stored = write_fragment(plan, {})
    with pytest.raises(GraphConfigError, match="the registry has no 'web_search'"):
        read_fragment(stored, {})
    assert read_fragment(stored, REGISTRY).nodes["search"].options == plan.nodes["search"].options


def test_unregistered_code_is_never_read_back_as_its_registered_namesake():
    plan = Plan().add_node("a", partial(web_search)).add_node("b", lambda s: None, metadata={"x": object})
    with pytest.raises(GraphConfigError, match=r"(?s)web_search \(not the registered one\).*<lambda>"):
        read_fragment(write_fragment(plan, REGISTRY), REGISTRY)

"""A definition loads as people save it, or fails with a message that names the place."""

import copy
import operator
import random
import time
from typing import TypedDict

import pytest

from actorgraph import END, GraphConfigError, StateGraph


class State(TypedDict):
    answer: str


def idle(state):
    return None


REGISTRY = {"idle": idle, "pick": lambda state: state["answer"], "State": State, "add": operator.add, "n": 3}

SAMPLES = {
    "yaml": """\
# Café orders
nodes:
  ask: &patient
    run: idle
    retry_policy: {max_attempts: 2, initial_interval: 1e-3, retry_on: [OSError]}
  stop:
    <<: *patient
    timeout: 2   # seconds
edges:
  - [START, ask]
  - from: ask
    router: pick
    paths: {no: stop, on: END}
""",
    "json": """\
// Café orders
{"nodes": {
   "ask": {"run": "idle",
           "retry_policy": {"max_attempts": 2, "initial_interval": 1e-3, "retry_on": ["OSError"]}},
   "stop": {"run": "idle", "timeout": 2, /* seconds */
            "retry_policy": {"max_attempts": 2.0, "initial_interval": 1e-3, "retry_on": ["OSError"]}}},
 "edges": [["START", "ask"], {"from": "ask", "router": "pick", "paths": {"no": "stop", "on": "END"}},]}
""",
    "toml": """\
# Café orders
[nodes.ask]
run = "idle"
retry_policy = {max_attempts = 2, initial_interval = 1e-3, retry_on = ["OSError"]}
[nodes.stop]
run = "idle"
retry_policy = {max_attempts = 2, initial_interval = 1e-3, retry_on = ["OSError"]}
timeout = 2  # seconds
[[edges]]
from = "START"
to = "ask"
[[edges]]
from = "ask"
router = "pick"
paths = {no = "stop", on = "END"}
""",
}


def load(definition, **options):
    return StateGraph.from_definition(definition, REGISTRY, **options).compile()


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_bytes_and_text_agree(tmp_path, format, encoding, newline):
    path = tmp_path / f"graph.{format.upper()}"
    path.write_text(SAMPLES[format], encoding, newline=newline)
    for source in (path, path.read_bytes(), path.read_bytes().decode()):
        graph = load(source)
        assert {edge.label: edge.target for edge in graph.edges} == {None: "ask", "no": "stop", "on": END}
        assert graph.policy_for("stop").retry_policy[0].initial_interval == 0.001
        assert graph.policy_for("stop").timeout.run_timeout == 2


@pytest.mark.parametrize("label", ["no", "Off", "y", "010", "1:30", "2024-01-02", "1_000", "0x1F"])
@pytest.mark.parametrize("header", ["", "%YAML 1.1\n---\n"])
def test_yaml_leaves_labels_as_text(header, label):
    graph = load(f"{header}nodes:\n idle:\nedges:\n- from: START\n  router: pick\n  paths:\n   {label}: idle")
    assert [edge.label for edge in graph.edges] == [label]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node: {}", "at node: .*Did you mean 'nodes'"),
        ("nodes: {a: {run: idle, timeot: 2}}", r"at nodes\.a\.timeot: .*Did you mean 'timeout'"),
        ("nodes: {idle: {retry_policy: {max_attempt: 2}}}", r"retry_policy\.max_attempt: .*'max_attempts'"),
        ("nodes: {idle: {retry_policy: {max_attempts: 0}}}", r"at nodes\.idle\.retry_policy: .*at least 1"),
        ("nodes: {idle: {rate_limit: {per: 2}}}", r"rate_limit: the field 'calls' is missing"),
        ("nodes: {idle: {timeout: 30s}}", r"at nodes\.idle\.timeout: .*number of seconds"),
        ("nodes: {idle: {defer: no}}", r"at nodes\.idle\.defer: .*true or false"),
        ("nodes: {a: idel}", r"at nodes\.a: the registry has no 'idel'.*Did you mean 'idle'"),
        ("nodes: {a: n}", r"at nodes\.a: .*cannot be called"),
        ("nodes: {1: idle}", r"at nodes\[1\]: .*in quotes"),
        ("nodes: {a: lost, b: gone}", "(?s)2 faults.*'lost'.*'gone'"),
        ("channels: {log: append}", r"at channels\.log: .*'reducers\.append'"),
        ("state_schema: idle", "at state_schema: .*not a state schema"),
        ("edges: [[a, b, c]]", r"at edges\[0\]: .*\[source, target\]"),
        ("edges: [{from: a, to: b, router: pick}]", r"at edges\[0\]: .*one form"),
        ("edges: [{from: a, paths: [[1, b], [1, c]]}]", r"at edges\[0\]\.paths\[1\]: .*twice"),
        ("options: {checkpointer: x}", r"at options\.checkpointer: there is no field"),
        ("format: 2\nlater: 1", "at format: .*upgrade"),
        ("nodes:\n  a: idle\n  a: pick", "line 3, column 3: the key 'a' appears twice"),
        ('{"nodes": {"a": "idle", "a": "pick"}}', "at nodes: the key 'a' appears twice"),
        ('[nodes]\na = "idle"\na = "pick"', "line 3"),
        ('{"nodes": {\n"a" "idle"}}', "line 2, column 5: this is not valid JSON"),
        ("nodes:\n\ta: idle", "line 2, column 1: this is not valid YAML"),
        ("name: a\n---\nname: b", "line 3.*second document"),
        ("# nothing yet", "empty"),
        ("nodes: {idle: {fallback: ''}}", r"at nodes\.idle\.fallback: .*name of a node"),
        ('name\xa0= "a"\nnodes: {}', "no-break space"),
        ("graphs/orders.yaml", "as a Path"),
        ("name: café".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(GraphConfigError, match=message):
        load(text)


def test_an_error_names_the_file(tmp_path):
    path = tmp_path / "orders.txt"
    path.write_text("nodez: {}")
    with pytest.raises(GraphConfigError, match=r"orders\.txt: the suffix '\.txt' names no format"):
        load(path)
    with pytest.raises(GraphConfigError, match=r"orders\.txt: at nodez"):
        load(path, format="yaml")


@pytest.mark.parametrize("run", ["os.getcwd", "print", "operator.add", "KeyError", "!!python/name:os.getcwd"])
def test_a_node_runs_only_what_is_registered(run):
    with pytest.raises(GraphConfigError, match=r"the registry has no|takes no tags"):
        load(f"nodes:\n  a: {run}")


def looped():
    mapping = {}
    mapping["nodes"] = mapping
    return mapping


def aliased(first):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(12))


OVERSIZED = {
    "long": (lambda: "#" * 3_000_000, "larger than 2 MiB"),
    "deep json": (lambda: '{"a":' * 100_000, "32 levels"),
    "deep yaml": (lambda: "a: " + "[" * 100_000, "32 levels|nesting depth"),
    "deep toml": (lambda: "a = " + "[" * 100_000, "32 levels"),
    "dotted toml": (lambda: "a." * 100_000 + "a = 1", "32 levels"),
    "loop": (looped, "32 levels"),
    "alias loop": (lambda: "a: &a [*a]", "no anchor"),
    "aliased values": (lambda: aliased([0] * 100), "100,000 values"),
    "aliased text": (lambda: aliased("x" * 10_000), "larger than 2 MiB"),
    "values": (lambda: {"edges": [0] * 200_000}, "100,000 values"),
    "edges": (lambda: {"edges": [[["a"] * 1000, ["b"] * 1000]]}, "20,000 edges"),
    "number": (lambda: '{"name": ' + "9" * 5000 + "}", "number"),
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_what_passes_a_limit_is_refused_quickly(case):
    make, message = OVERSIZED[case]
    started = time.process_time()
    with pytest.raises(GraphConfigError, match=message):
        load(make())
    assert time.process_time() - started < 3


def loads_or_explains(definition, **options):
    try:
        load(definition, **options)
    except GraphConfigError as error:
        assert 20 < len(str(error)) < 10_000


@pytest.mark.parametrize("format", SAMPLES)
def test_damaged_text_loads_or_explains(format):
    chance = random.Random(format)
    noise = [*(bytes([each]) for each in b"{}[]:,\"'#&*!|>-=.\\\n\t \0\xff09"), b"", b"<<", b"null", b"? "]
    for _ in range(600):
        damaged = bytearray(SAMPLES[format].encode())
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(damaged))
            damaged[start : start + chance.choice([0, 1, 1, 8])] = chance.choice(noise)
        loads_or_explains(bytes(damaged), format=chance.choice([format, None]))


FULL = {
    "format": 1,
    "name": "full",
    "state_schema": "State",
    "channels": {"answer": {"NamedBarrierValue": ["x"]}},
    "options": {"recursion_limit": 5, "allow_cycles": True, "interrupt_before": [], "strict_channels": False},
    "defaults": {"timeout": {"idle_timeout": 1}, "rate_limit": {"calls": 1}, "max_concurrency": 1},
    "nodes": {
        "a": {"run": "idle", "destinations": ["b"], "defer": True, "metadata": {}, "input_schema": "State"},
        "b": {
            "run": "idle",
            "retry_policy": [{"retry_on": ["OSError"], "jitter": False, "max_interval": 1}],
            "circuit_breaker": {"when_open": "wait"},
            "cache_policy": {"key_func": "pick", "ttl": 1},
            "error_handler": "add",
            "executor": "process",
            "fallback": "a",
        },
    },
    "edges": [
        ["START", "a"],
        {"from": ["a", "b"], "to": "END"},
        {"from": "a", "router": "pick", "paths": [[{"named": "None"}, "b"], "END"]},
        {"from": "b", "paths": {"x": "a"}},
    ],
}


def slots(container):
    for key in container if isinstance(container, dict) else range(len(container)):
        yield container, key
        if isinstance(container[key], dict | list):
            yield from slots(container[key])


def test_any_value_in_any_place_loads_or_explains():
    load(FULL)
    wrong = [None, True, False, -1, 1.5, float("nan"), 10**400, "", "END", b"x", [], [[]], {}, {1: 2}]
    definition = copy.deepcopy(FULL)
    for container, key in list(slots(definition)):
        right = container[key]
        for container[key] in [*wrong, *REGISTRY, [right], {"named": right}]:
            loads_or_explains(definition)
        container[key] = right

"""Whatever a node, router, reducer or caller does to what it was handed, nobody else sees it."""

import collections
import copy
import dataclasses
import heapq
import itertools
import json
import operator
import pickle
import random
import threading
from typing import Annotated, Any, TypedDict

import msgspec
import pydantic
import pytest
import yaml

from actorgraph import END, Command, Send, StateGraph
from tests.small_graphs import abreast, chain


class State(TypedDict, total=False):
    bag: Any
    out: Any


def rows(length):
    return [{"n": n, "tags": []} for n in range(length)]


def spoil(value):
    """Change every container that can be reached from `value`."""
    if isinstance(value, dict):
        spoil(list(value.values()))
        value["spoilt"] = True
    elif isinstance(value, list | tuple | collections.deque):
        for item in list(value):
            spoil(item)
        if not isinstance(value, tuple):
            value.append("spoilt")


def matched(items):
    match items:
        case [first, *rest]:
            return first, rest


def matched_keys(entries):
    match entries:
        case {"k0": first, **rest}:
            return first, rest


def after(change):
    """Reach items by reading the container once `change` has moved them about."""
    return lambda value: (change(value), value)[1]


def assigned(into, items):
    into[:] = items
    return into


LIST_READS = {
    "index": lambda x: (x[0], x[-1]),
    "slice": lambda x: (x[:2], x[-2:], x[::-1]),
    "list": list,
    "tuple": tuple,
    "star": lambda x: [*x],
    "star call": lambda x: (lambda *items: items)(*x),
    "unpack": lambda x: [(first, rest) for first, *rest in [x]],
    "match": matched,
    "reversed": lambda x: list(reversed(x)),
    "sorted": lambda x: sorted(x, key=len),
    "max": lambda x: max(x, key=len),
    "add": lambda x: x + [],  # noqa: RUF005
    "radd": lambda x: [] + x,  # noqa: RUF005
    "add self": lambda x: x + x,
    "iadd": lambda x: operator.iadd([], x),
    "iadd self": lambda x: operator.iadd(x, x),
    "extend self": after(lambda x: x.extend(x)),
    "concat": lambda x: operator.concat(x, []),
    "sum": lambda x: sum([x], []),  # noqa: RUF017
    "mul": lambda x: (x * 2, 2 * x),
    "imul": lambda x: operator.imul(x, 2),
    "copy": lambda x: x.copy(),
    "copy.copy": copy.copy,
    "pop": lambda x: (x.pop(), x.pop(0)),
    "insert": after(lambda x: x.insert(0, {})),
    "delete": after(lambda x: x.__delitem__(0)),
    "reverse": after(lambda x: x.reverse()),
    "sort": after(lambda x: x.sort(key=lambda row: -row["n"])),
    "shuffle": after(random.Random(0).shuffle),
    "sample": lambda x: random.Random(0).sample(x, 2),
    "deque": collections.deque,
    "chain": lambda x: list(itertools.chain(x)),
    "product": lambda x: list(itertools.product(x)),
    "itemgetter": operator.itemgetter(0, 1),
    "nlargest": lambda x: heapq.nlargest(2, x, key=len),
    "slice assignment": lambda x: assigned([], x),
    # Extension code that reads a list's memory must be given list(x): docs/state.md has that limit.
    "pydantic": lambda x: pydantic.TypeAdapter(list[dict]).validate_python(list(x)),
}
DICT_READS = {
    "index": lambda x: x["k0"],
    "get": lambda x: x.get("k0"),
    "setdefault": lambda x: x.setdefault("k0"),
    "pop": lambda x: (x.pop("k0"), x.popitem()),
    "values": lambda x: list(x.values()),
    "items": lambda x: list(reversed(x.items())),
    "dict": dict,
    "star": lambda x: {**x},
    "star call": lambda x: (lambda **entries: entries)(**x),
    "match": matched_keys,
    "or": lambda x: x | {},
    "ror": lambda x: {} | x,
    "ior": lambda x: operator.ior({}, x),
    "copy": lambda x: x.copy(),
    "copy.copy": copy.copy,
    "ordered": collections.OrderedDict,
    "chain map": lambda x: collections.ChainMap(x)["k0"],
    "keys' mapping": lambda x: x.keys().mapping["k0"],
    "moved": after(lambda x: x.update(moved=x["k0"])),
    "pydantic dict": pydantic.TypeAdapter(dict).validate_python,
    "pydantic dict of dicts": pydantic.TypeAdapter(dict[str, dict]).validate_python,
    "msgspec dict": lambda x: msgspec.convert(dict(x), dict),
}


def keyed(length):
    return {f"k{row['n']}": row for row in rows(length)}


def survives(bag, attack):
    given = {"bag": copy.deepcopy(bag)}
    return chain(State, attack).invoke(given) == given == {"bag": bag}


@pytest.mark.parametrize("length", [3, 100])
@pytest.mark.parametrize("read", LIST_READS.values(), ids=LIST_READS)
def test_no_way_of_reading_a_list_reaches_the_held_items(read, length):
    assert survives(rows(length), lambda state: spoil(read(state["bag"])))


@pytest.mark.parametrize("length", [3, 100])
@pytest.mark.parametrize("read", DICT_READS.values(), ids=DICT_READS)
def test_no_way_of_reading_a_dict_reaches_the_held_values(read, length):
    assert survives(keyed(length), lambda state: spoil(read(state["bag"])))


@pytest.mark.parametrize("read", DICT_READS.values(), ids=DICT_READS)
def test_no_way_of_reading_the_state_itself_reaches_the_held_values(read):
    assert chain(None, lambda state: spoil(read(state))).invoke(keyed(3)) == keyed(3)


@pytest.mark.parametrize("bag", [rows(100), keyed(100)], ids=["list", "dict"])
@pytest.mark.parametrize(
    "dump",
    [json.dumps, repr, msgspec.json.encode, yaml.safe_dump, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
)
def test_a_lent_value_serialises_like_a_plain_one(bag, dump):
    assert chain(State, lambda state: {"out": dump(state["bag"])}).invoke({"bag": bag})["out"] == dump(bag)


CHANGES = [
    lambda x, i: x.append({"n": -i, "tags": []}),
    lambda x, i: x[i]["tags"].append(i),
    lambda x, i: x[-i - 1].update(n=i),
    lambda x, i: x[i : i + 3][0]["tags"].append("slice"),
    lambda x, i: next(reversed(x))["tags"].append("last"),
    lambda x, i: x.__setitem__(i, {"n": i, "tags": ["new"]}),
    lambda x, i: x.insert(i, x.pop()),
    lambda x, i: x.extend(rows(2)),
    lambda x, i: x.copy()[i]["tags"].append("through a shallow copy"),
    lambda x, i: (x + rows(1))[i]["tags"].append("through a sum"),
]


@pytest.mark.parametrize("seed", range(20))
def test_a_lent_list_ends_as_a_plain_list_would_after_the_same_changes(seed):
    def change(state):
        chance = random.Random(seed)
        for _ in range(6):
            chance.choice(CHANGES)(state["bag"], chance.randrange(50))
        return {"out": state["bag"]}

    assert chain(State, change).invoke({"bag": rows(100)}) == {"bag": rows(100), **change({"bag": rows(100)})}


@pytest.mark.parametrize("peek", [False, True])
def test_a_heap_in_the_state_works(peek):
    def take(state):
        heap = state["bag"]
        last = heap[-1] if peek else None
        taken = [heapq.heappop(heap) for _ in range(3)]
        heapq.heappush(heap, (3.5, "new"))
        return {"bag": heap, "out": [last, *taken, heap[0]]}

    heap = [(n, "job") for n in range(100)]
    assert chain(State, take).invoke({"bag": heap}) == take({"bag": heap})


@dataclasses.dataclass
class Record:
    items: list


class Packed(msgspec.Struct, frozen=True):
    items: list


class Model(pydantic.BaseModel):
    items: list


Pair = collections.namedtuple("Pair", "items")


@pytest.mark.parametrize("kind", [Record, Packed, Model, Pair])
def test_records_are_data(kind):
    assert survives([kind(items=rows(2))], lambda state: spoil(state["bag"][0].items))


@pytest.mark.parametrize("kind", [Record, Packed, Model])
@pytest.mark.parametrize("length", [3, 100])
def test_the_fields_of_a_class_state_are_private(kind, length):
    assert chain(kind, lambda state: spoil(state.items)).invoke({"items": rows(length)}) == {"items": rows(length)}


@pytest.mark.parametrize(
    "bag", [{1}, bytearray(b"a"), collections.deque([1]), collections.Counter("a"), collections.defaultdict(list, a=[])]
)
def test_other_containers_are_data(bag):
    assert survives(bag, lambda state: state["bag"].clear())


def test_other_objects_pass_by_reference():
    lock = threading.Lock()
    assert chain(State, lambda state: {"out": state["bag"][0]}).invoke({"bag": [lock]})["out"] is lock


def test_a_value_that_contains_itself_is_copied_whole():
    loop = []
    loop.append(loop)
    out = chain(State, lambda state: {"out": state["bag"]}).invoke({"bag": loop})["out"]
    assert out[0] is out is not loop


def test_a_sibling_does_not_see_a_change_in_place():
    graph = abreast(State, lambda s: spoil(s), lambda state: {"out": len(state["bag"])}, max_concurrency=1)
    assert graph.invoke({"bag": []}) == {"bag": [], "out": 0}


@pytest.mark.parametrize("length", [3, 100])
@pytest.mark.parametrize("make", [lambda bag: bag, lambda bag: [bag], lambda bag: bag[:1], lambda bag: rows(2)])
def test_a_node_that_keeps_what_it_returned_cannot_change_it_later(length, make):
    kept = []

    def keep(state):
        kept.append(make(state["bag"]))
        return {"out": kept[0]}

    result = chain(State, keep, lambda state: spoil(kept)).invoke({"bag": rows(length)})
    assert result == {"bag": rows(length), "out": make(rows(length))}


@pytest.mark.parametrize("length", [3, 100])
def test_routers_and_reducers_get_copies(length):
    def careless(value, written):
        spoil(written)
        return 0

    builder = StateGraph(TypedDict("S", {"bag": list, "out": Annotated[int, careless]}))
    builder.add_node("a", lambda state: {"out": state["bag"]}).set_entry_point("a")
    builder.add_conditional_edges("a", lambda state: spoil(state) or END)
    assert builder.compile().invoke({"bag": rows(length)}) == {"bag": rows(length), "out": 0}


@pytest.mark.parametrize("length", [3, 100])
@pytest.mark.parametrize("by_command", [False, True])
def test_sends_that_share_a_payload_each_get_a_copy(length, by_command):
    def sends(state):
        return [Send("work", state["bag"])] * 2

    seen = []
    builder = StateGraph(State).set_entry_point("split")
    builder.add_node("split", lambda state: Command(goto=sends(state)) if by_command else None)
    builder.add_conditional_edges("split", lambda state: [] if by_command else sends(state))
    builder.add_node("work", lambda bag: seen.append(bag == rows(length)) or spoil(bag))
    assert builder.compile(max_concurrency=1).invoke({"bag": rows(length)}) == {"bag": rows(length)}
    assert seen == [True, True]


@pytest.mark.parametrize("length", [3, 100])
def test_a_stream_reader_cannot_change_the_run(length):
    seen = []

    def write(state, writer):
        writer(state["bag"])
        return {"out": state["bag"]}

    graph = chain(State, write, lambda state: seen.append(state == {"bag": rows(length), "out": rows(length)}))
    modes = ["values", "updates", "custom", "tasks", "debug", "events"]
    for mode, chunk in graph.stream({"bag": rows(length)}, stream_mode=modes):
        spoil(msgspec.structs.astuple(chunk) if mode == "events" else chunk)
    assert seen == [True]


@pytest.mark.parametrize("length", [3, 100])
def test_a_result_shares_nothing_with_the_run_or_with_a_state_that_was_handed_out(length):
    graph = chain(State, lambda state: {"out": state["bag"]}, lambda state: None)
    first = graph.step({"bag": rows(length)})
    spoil([first.state, first.commands[0].update])
    assert graph.step(first).state == {"bag": rows(length), "out": rows(length)}


def test_what_a_nested_call_returns_is_private_too():
    inner = chain(State, lambda state: {"out": state["bag"]})
    assert survives(rows(100), lambda state: spoil(inner.invoke(state)))


def extends(rows, more):
    rows += more
    more.append("spoilt")
    return rows


def indexes(rows, more):
    rows[0]["tags"].append("spoilt")
    return more


def iterates(rows, more):
    for row in rows:
        row.update(more[0], spoilt=True)
    return more


def unpacks(rows, more):
    row, *_ = rows
    row.update(spoilt=True)
    return more


def pops(rows, more):
    rows.pop().update({"spoilt": True})
    return more


@pytest.mark.parametrize("reducer", [extends, indexes, iterates, unpacks, pops])
def test_a_reducer_cannot_change_an_earlier_state_or_a_write(reducer):
    class Reducing(TypedDict):
        bag: Annotated[Any, reducer]

    graph = chain(Reducing, lambda state: None, lambda state: {"bag": rows(1)})
    first = graph.step({"bag": rows(2)})
    for _ in range(2):
        last = graph.step(first)
        assert (last.state["bag"], last.commands[0].update) == (reducer(rows(2), rows(1)), {"bag": rows(1)})
    assert first.frame.values == {"bag": rows(2)}

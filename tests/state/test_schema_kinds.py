import operator
from dataclasses import dataclass, field
from typing import Annotated, Generic, NotRequired, TypedDict, TypeVar

import msgspec
import pydantic
import pytest
import typing_extensions

from actorgraph import GraphConfigError, InvalidUpdateError, Overwrite, StateGraph
from tests.small_graphs import abreast, chain


class AsDict(TypedDict):
    name: str
    log: NotRequired[Annotated[list[str], operator.add]]


@dataclass
class AsDataclass:
    name: str
    log: Annotated[list[str], operator.add] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class AsFrozenDataclass:
    name: str
    log: Annotated[list[str], operator.add] = field(default_factory=list)


class AsStruct(msgspec.Struct):
    name: str
    log: Annotated[list[str], operator.add] = []


class AsModel(pydantic.BaseModel):
    name: str
    log: Annotated[list[str], operator.add] = []


CLASSES = [AsDataclass, AsFrozenDataclass, AsStruct, AsModel]
every_schema = pytest.mark.parametrize("schema", [AsDict, *CLASSES])


def read(state, key):
    return state[key] if isinstance(state, dict) else getattr(state, key)


@every_schema
def test_a_node_gets_the_declared_type_and_the_caller_a_dict(schema):
    def greet(state):
        assert isinstance(state, dict if schema is AsDict else schema)
        return {"log": [f"hello {read(state, 'name')}"]}

    graph = chain(schema, greet, greet)
    for given in ({"name": "Ada"}, schema(name="Ada")):
        result = graph.invoke(given)
        assert result == {"name": "Ada", "log": ["hello Ada", "hello Ada"]}
        assert type(result) is dict and type(result["log"]) is list


@every_schema
def test_a_misspelt_key_is_refused_with_the_nearest_name(schema):
    with pytest.raises(InvalidUpdateError, match=r"'n0'.*'nmae'.*'name'"):
        chain(schema, lambda state: {"nmae": "x"}).invoke({"name": "Ada"})
    with pytest.raises(InvalidUpdateError, match=r"input.*'lgo'.*'log'"):
        chain(schema, lambda state: None).invoke({"name": "Ada", "lgo": []})


@every_schema
@pytest.mark.parametrize("length", [1, 200])
def test_a_returned_state_writes_only_what_changed(schema, length):
    def append(state):
        read(state, "log").append("c")
        return state

    graph, given = abreast(schema, append, lambda state: {"name": "Bo"}), {"name": "Ada", "log": ["p"] * length}
    assert graph.invoke(given) == {"name": "Bo", "log": ["p"] * length + ["c"]}
    assert {"n0": {"log": ["c"]}} in list(graph.stream(given))


@pytest.mark.parametrize("schema", CLASSES)
def test_a_new_instance_is_an_ordinary_update(schema):
    graph = chain(schema, lambda state: schema(name="Bo", log=["c"]))
    assert graph.invoke({"name": "Ada", "log": ["p"]}) == {"name": "Bo", "log": ["p", "c"]}


@dataclass
class Account:
    owner: str = ""
    balance: Annotated[int, operator.add] = 100


class AccountModel(pydantic.BaseModel):
    owner: str = ""
    balance: Annotated[int, operator.add] = 100


@pytest.mark.parametrize("schema", [Account, AccountModel])
def test_a_reducer_starts_from_its_default_only_when_the_input_omits_the_key(schema):
    graph = chain(schema, lambda state: {"balance": -30})
    assert graph.invoke({"owner": "Ada"})["balance"] == 70
    assert graph.invoke({})["balance"] == 70
    assert graph.invoke({"balance": 50})["balance"] == 20
    assert graph.invoke(schema())["balance"] == 70


def test_input_replaces_a_default_list():
    @dataclass
    class State:
        log: Annotated[list, operator.add] = field(default_factory=lambda: ["default"])

    graph = chain(State, lambda state: {"log": ["c"]})
    assert graph.invoke({})["log"] == ["default", "c"]
    assert graph.invoke({"log": ["given"]})["log"] == ["given", "c"]


def test_a_model_coerces_and_refuses_updates():
    assert chain(AccountModel, lambda s: {"owner": type(s.balance).__name__}).invoke({"balance": "5"})["owner"] == "int"
    with pytest.raises(pydantic.ValidationError, match="owner"):
        chain(AccountModel, lambda state: {"owner": 5}).invoke({})


def test_a_root_value_is_the_whole_state():
    graph = chain(Annotated[list, operator.add], lambda state: [len(state)], lambda state: Overwrite([*state, "end"]))
    assert graph.invoke(["start"]) == ["start", 1, "end"]
    assert chain(int, lambda n: n + 1, lambda n: n * 10).invoke(1) == 20


def test_a_root_list_that_grew_writes_its_tail():
    def grow(state):
        state.append("c")
        return state

    assert chain(Annotated[list, operator.add], grow).invoke(["p"]) == ["p", "c"]


def test_no_schema_takes_any_key():
    assert chain(None, lambda state: {"b": state["a"] + 1}).invoke({"a": 1}) == {"a": 1, "b": 2}


def test_a_graph_with_only_reducers_is_open_unless_strict():
    builder = StateGraph().add_reducer("total", operator.add).add_node("a", lambda s: {"totl": 1}).set_entry_point("a")
    assert builder.compile().invoke({"total": 1}) == {"total": 1, "totl": 1}
    with pytest.raises(InvalidUpdateError, match="Did you mean 'total'"):
        builder.compile(strict_channels=True).invoke({"total": 1})


def test_strictness_can_be_turned_off_and_needs_keys_to_check():
    assert chain(AsDict, lambda s: {"more": 1}, strict_channels=False).invoke({"name": "x"})["more"] == 1
    assert chain(None, lambda s: {"more": 1}, strict_channels=True).invoke({}) == {"more": 1}


class Question(TypedDict):
    question: str


class Answer(TypedDict):
    answer: str


class Both(Question, Answer):
    pass


class Notes(TypedDict):
    notes: str


def test_input_output_and_private_schemas_each_show_their_own_keys():
    def think(state: Question):
        assert state == {"question": "why"}
        return {"notes": "because"}

    def answer(state: Notes):
        assert state == {"notes": "because"}
        return {"answer": state["notes"]}

    builder = StateGraph(Both, input_schema=Question, output_schema=Answer)
    graph = builder.add_sequence([think, answer]).set_entry_point("think").compile()
    assert graph.invoke({"question": "why"}) == {"answer": "because"}
    with pytest.raises(InvalidUpdateError, match="'answer'"):
        graph.invoke({"question": "why", "answer": "smuggled"})


_T = TypeVar("_T")


class Box(TypedDict, Generic[_T]):
    items: Annotated[list[_T], operator.add]


def test_a_generic_schema_keeps_its_reducers():
    assert chain(Box[int], lambda state: {"items": [2]}).invoke({"items": [1]}) == {"items": [1, 2]}


@pytest.mark.parametrize("returned", ["text", 5, [1], {"a"}])
def test_a_result_that_is_no_update_names_the_node(returned):
    with pytest.raises(InvalidUpdateError, match="node 'n0' returned"):
        chain(AsDict, lambda state: returned).invoke({"name": "x"})


def test_what_is_no_schema_or_no_input_is_refused():
    with pytest.raises(GraphConfigError, match="not a state schema"):
        chain({"name": str}, lambda state: None)
    with pytest.raises(InvalidUpdateError, match="the input is a str"):
        chain(AsDict, lambda state: None).invoke("Ada")
    with pytest.raises(InvalidUpdateError, match="the input is a Parcel"):
        chain(AsDict, lambda state: None).invoke(msgspec.defstruct("Parcel", ["weight"])(3))


@pytest.mark.parametrize("schema", [AsDict, AsDataclass, AsStruct])
def test_validate_state_checks_keys_and_types(schema):
    graph = chain(schema, lambda state: None)
    graph.validate_state({"name": "Ada", "log": ["x"]})
    for state, cause in [({}, "lacks 'name'"), ({"name": 1}, "wrong type"), ({"name": "", "x": 1}, "no key")]:
        with pytest.raises(InvalidUpdateError, match=cause):
            graph.validate_state(state)


def test_a_default_of_none_is_nothing_to_fold_into():
    @dataclass
    class State:
        log: Annotated[list | None, operator.add] = None

    graph = chain(State, lambda state: state, lambda state: {"log": [state.log]}, lambda state: {"log": ["b"]})
    assert graph.invoke({}) == graph.invoke(State()) == {"log": [None, "b"]}


def test_a_read_only_key_keeps_its_reducer():
    class State(typing_extensions.TypedDict):
        log: typing_extensions.ReadOnly[Annotated[list, operator.add]]

    assert chain(State, lambda state: {"log": [2]}).invoke({"log": [1]}) == {"log": [1, 2]}


def test_a_misspelt_attribute_of_a_returned_state_is_refused():
    def rename(state):
        state.nmae = "Bo"
        return state

    with pytest.raises(InvalidUpdateError, match=r"'nmae'.*'name'"):
        chain(AsDataclass, rename).invoke({"name": "Ada"})


def test_a_dict_view_of_a_model_state_has_only_its_keys():
    def keys(state: AsDict):
        return {"log": sorted(state)}

    assert chain(AsModel, keys).invoke({"name": "Ada"})["log"] == ["log", "name"]


MaybeLog = Annotated[list, operator.add] | None


@pytest.mark.parametrize(
    "schema",
    [
        TypedDict("Maybe", {"log": MaybeLog}),
        TypedDict("Maybe", {"log": NotRequired[Annotated[MaybeLog, "a remark"]]}),
        msgspec.defstruct("Maybe", [("log", MaybeLog, None)]),
        pydantic.create_model("Maybe", log=(MaybeLog, None)),
    ],
)
def test_a_reducer_inside_an_optional_counts(schema):
    graph = abreast(schema, lambda state: {"log": ["a"]}, lambda state: {"log": ["b"]})
    assert graph.invoke({})["log"] == ["a", "b"]
    assert graph.invoke({"log": ["p"]})["log"] == ["p", "a", "b"]


class Tally(pydantic.BaseModel):
    size: int = pydantic.Field(0, alias="Size")
    total: Annotated[int, operator.add] = 0
    log: Annotated[list, operator.add] = []


@pytest.mark.parametrize(("copied", "log"), [(Tally.model_copy, ["p"]), (Tally.model_dump, ["p", "p"])])
def test_a_copy_of_the_state_is_an_ordinary_update(copied, log):
    result = chain(Tally, lambda state: copied(state)).invoke({"total": 2, "log": ["p"]})
    assert (result["total"], result["log"]) == (4, log)


def test_a_model_is_coerced_for_nodes_alone_and_given_by_field_name():
    graph = chain(Tally, lambda state: {"log": [state.size]})
    result = graph.invoke({"size": "3"})
    assert (result["size"], result["log"]) == ("3", [3])
    with pytest.raises(InvalidUpdateError, match="Did you mean 'size'"):
        graph.invoke({"Size": 3})

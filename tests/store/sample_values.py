"""Values of every storable sort, and a comparison that is stricter than `==`."""

import dataclasses
import enum
import ipaddress
import re
from array import array
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MappingProxyType, SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
from langchain_core import messages

from actorgraph.state.message import Message

T = TypeVar("T")


class Colour(enum.Enum):
    RED = (255, 0, 0)


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.StrEnum):
    FAST = "fast"


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Order(Generic[T]):
    item: T
    cents: int = 1

    def __post_init__(self):
        self.cents *= 100
        self.label = f"order of {self.cents}"

    @dataclasses.dataclass(frozen=True, slots=True)
    class Key:
        number: int


class Tally(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    all_marks: list[int]
    note: Any = msgspec.UNSET

    def __post_init__(self):
        self.all_marks.append(0)


class Account(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="Name")
    opened: datetime | None = None
    site: pydantic.HttpUrl | None = None
    _visits: list[int] = pydantic.PrivateAttr(default_factory=list)

    @pydantic.field_validator("name")
    @classmethod
    def _mark(cls, name):
        return name + "!"


class Box(pydantic.BaseModel, Generic[T]):
    content: T


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Noted(pydantic.RootModel[int]):
    _note: str = "a"


@pydantic.dataclasses.dataclass
class Checked:
    count: int = pydantic.Field(default=1)


class Reply(messages.AIMessage):
    score: float = 0.0


def standard_values():
    paris = ZoneInfo("Europe/Paris")
    return [
        *(None, True, 0, -(2**63), 2**64 - 1, 2**64, -(2**63) - 1, -(7**900), 1.5, -0.0, float("nan")),
        *("", "héllo", "a\ud800", "\ud83d\ude00", b"\x00", bytearray(b"ab"), 1 - 2j, range(1, 2**70, 3)),
        *(slice(1, None), ..., [], {}, (), (1, [2, (3,)]), {1, 2}, frozenset({(1, 2)}), [True, 1, 1.0]),
        {"b": 1, "a": {2: 2**80, None: "\udfff", 1.5: b"", b"k": True, False: 0}},
        {(1, 2): 1, frozenset(): 2, UUID(int=1): 3},
        {2**70: (2**70,), "\ud800": 1},
        *(datetime(2024, 1, 2, 3, 4, 5, 6), datetime.max.replace(tzinfo=UTC), date.min, timedelta(-1, 2, 3)),
        datetime(2024, 10, 27, 2, 30, tzinfo=paris, fold=1),
        time(1, 2, tzinfo=timezone(timedelta(hours=-3), "BRT"), fold=1),
        *(Decimal("1.10"), Decimal("-0E+3"), Decimal("NaN"), Fraction(2**70, 3), UUID(int=5)),
        *(Path("/a/\udcff"), PurePosixPath("a"), PureWindowsPath("C:/a")),
        *map(ipaddress.ip_address, ("192.0.2.1", "fe80::1%eth0")),
        *map(ipaddress.ip_network, ("192.0.2.0/24", "2001:db8::/32")),
        *map(ipaddress.ip_interface, ("192.0.2.1/24", "2001:db8::1/32")),
        *(re.compile("a+", re.I), re.compile(b"b"), deque([1, (2,)], maxlen=3), deque()),
        *(OrderedDict(b=1, a=2), Counter("abb"), defaultdict(list, a=[1]), defaultdict(None)),
        *(ChainMap({"a": 1}, {"a": 2}), MappingProxyType({"a": 1}), SimpleNamespace(b=1, a=(2,))),
        *(array("d", [1.5]), Message({"role": "user", "content": "hi"}, "m1"), Message({"role": "user"})),
    ]


def class_values():
    account = Account(Name="Ada", opened="2024-01-02T03:04:05+02:00", site="https://example.com", tier=(1,))
    account._visits.append(3)
    noted = Noted(1)
    noted._note = "b"
    edited = messages.AIMessage("hi", id="7")
    edited.response_metadata["model"] = "m"
    return [
        *(Colour.RED, Level.LOW, Mode.FAST, Rights.READ | Rights.WRITE, Rights(0), {Mode.FAST: {Level.LOW}}),
        *(Point(1, Point(2)), Pair(1, [2]), Order(Order((1,))), Order[int](1), {Order.Key(1): 2}),
        *(Tally(all_marks=[1]), account, Account(Name="Bo"), Numbers([1]), noted, Checked(2)),
        *(Box(content=1), Box[int](content=1), Box[Box[Point]](content={"content": (1, 2)})),
        Box[dict[str, tuple[int, ...]] | Literal["no"] | None](content="no"),
        Box[Annotated[int, "note"]](content=1),
        *(messages.HumanMessage("hi"), messages.SystemMessage([{"type": "text", "text": "a"}]), edited),
        messages.AIMessage("", tool_calls=[{"name": "f", "args": {"a": (1,)}, "id": "c"}]),
        messages.ToolMessage("ok", tool_call_id="c", artifact=Point(1), status="error"),
        *(messages.AIMessageChunk("h"), messages.RemoveMessage(id="7"), messages.HumanMessage("a", mood="b")),
        Reply("hi", score=0.5),
    ]


def portrait(value):
    """Everything about a value that storing it must keep, as something that `==` compares exactly."""
    if isinstance(value, pydantic.BaseModel):
        inside = [vars(value), value.model_fields_set, value.model_extra, value.__pydantic_private__]
    elif dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        inside = [item for item in vars(value).items() if item[0] != "__orig_class__"]
    elif isinstance(value, msgspec.Struct):
        inside = msgspec.structs.astuple(value)
    elif isinstance(value, dict):
        inside = [getattr(value, "id", None), getattr(value, "default_factory", None), *value.items()]
    elif isinstance(value, list | tuple):
        inside = value
    elif isinstance(value, set | frozenset):
        inside = sorted(value, key=repr)
    else:
        return type(value), repr(value)
    return type(value), [portrait(item) for item in inside]

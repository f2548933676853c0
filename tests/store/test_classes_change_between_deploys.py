import sys
from types import ModuleType

import pytest

from actorgraph.errors import SerializationError
from actorgraph.store.codec import allow_types, decode, encode
from tests.store.children import run_python

IMPORTS = "import dataclasses, enum, typing, msgspec, pydantic\n"
HEADS = pytest.mark.parametrize(
    "head",
    [
        "@dataclasses.dataclass\nclass Item:",
        "@dataclasses.dataclass(slots=True, frozen=True)\nclass Item:",
        "@pydantic.dataclasses.dataclass\nclass Item:",
        "class Item(typing.NamedTuple):",
        "class Item(msgspec.Struct):",
        "class Item(pydantic.BaseModel):",
    ],
)


@pytest.fixture
def deploy(monkeypatch):
    """Replaces the module `shop` with one that defines `Item` anew."""

    def define(head, *lines):
        module = ModuleType("shop")
        monkeypatch.setitem(sys.modules, "shop", module)
        exec(IMPORTS + "\n    ".join((head, *lines)), vars(module))
        return module.Item

    return define


@HEADS
def test_a_new_field_takes_its_default(deploy, head):
    data = encode(deploy(head, "a: int")(a=1))
    new = deploy(head, "a: int", "b: str = 'new'")
    assert decode(data) == new(a=1)
    assert type(decode(data)) is new


@HEADS
@pytest.mark.parametrize(("fields", "named"), [(["a: int", "b: int"], "'b'"), (["b: int = 0"], "'a'")])
def test_a_class_that_no_longer_fits_is_named(deploy, head, fields, named):
    data = encode(deploy(head, "a: int")(a=1))
    deploy(head, *fields)
    with pytest.raises(SerializationError, match=f"shop:Item.*{named}"):
        decode(data)
    assert decode(data, lenient=True) == {"__class__": "shop:Item", "a": 1}


def test_a_lost_enum_member_is_named(deploy):
    data = encode(deploy("class Item(enum.Enum):", "OLD = 1").OLD)
    deploy("class Item(enum.Enum):", "NEW = 1")
    with pytest.raises(SerializationError, match=r"shop:Item.*OLD"):
        decode(data)


def test_a_model_gains_private_attributes_and_keeps_lost_fields_as_extras(deploy):
    data = encode(deploy("class Item(pydantic.BaseModel):", "a: int")(a=1))
    deploy("class Item(pydantic.BaseModel, extra='allow'):", "_seen: list = []")
    item = decode(data)
    assert (item.model_extra, item._seen) == ({"a": 1}, [])


def test_a_class_that_is_gone_is_named_or_shown_as_a_dict(deploy):
    item = deploy("class Item(typing.NamedTuple):", "a: int")(1)
    data = encode([item, {item: 2}, {item}]).replace(b"shop:Item", b"gone:Item")
    with pytest.raises(SerializationError, match=r"gone:Item.*\n.*allow_types"):
        decode(data)
    shown = {"__class__": "gone:Item", "a": 1}
    assert decode(data, lenient=True) == [shown, {repr(shown): 2}, {repr(shown)}]


MAKE_LOCAL = """
import dataclasses, sys
from actorgraph.store.codec import allow_types, decode, encode
def make():
    @dataclasses.dataclass
    class Local:
        a: int
    return Local
Made = make()
"""


def test_allow_types_makes_a_local_class_known_to_a_fresh_process():
    stored = run_python(MAKE_LOCAL + "print(encode(Made(1)).hex())")
    code = """
data = bytes.fromhex(sys.argv[1])
assert type(decode(data, lenient=True)) is dict
allow_types(Made)
print(decode(data) == Made(1))
"""
    assert run_python(MAKE_LOCAL + code, stored) == "True"


def test_allow_types_skips_what_is_no_data_class():
    allow_types(int, list[int], None, "Name", sys, ModuleType, int | None)

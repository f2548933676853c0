import sys
from contextlib import suppress
from random import Random
from types import ModuleType

import pytest
from msgspec.msgpack import Ext
from msgspec.msgpack import encode as pack

from actorgraph.errors import SerializationError
from actorgraph.store.codec import decode, encode
from tests.store.sample_values import class_values, standard_values

TAGS = range(75)
pytestmark = pytest.mark.filterwarnings("ignore")  # Garbled patterns make `re` warn.


def tagged(tag, *parts):
    return Ext(tag, pack(parts))


def attempt(data):
    for lenient in (False, True):
        with suppress(SerializationError):
            decode(data, lenient=lenient)


def test_garbled_bytes_give_a_value_or_a_serialization_error():
    random = Random(1)
    samples = [encode(value) for value in standard_values() + class_values()]
    for _ in range(20_000):
        data = bytearray(random.choice(samples))
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(data) + 1)
            data[at : at + random.choice([0, 1, 1, 1, 9])] = random.randbytes(random.choice([0, 1, 1, 1]))
        attempt(bytes(data))


def test_no_tag_makes_something_huge_of_a_few_bytes():
    random = Random(2)
    endless = tagged(9, 0, 2**62, 1)
    parts = [endless, 2**40, "1e999999999", None, "list", "b", b"a", {}, [], {"value": endless}, {"a": 1}]
    names = ["AIMessage", "TzInfo", *(f"tests.store.sample_values:{n}" for n in ("Box", "Point", "Order"))]
    for _ in range(20_000):
        tag = random.choice(TAGS)
        start = [random.choice(names), {"content": 1}] if tag >= 64 else []
        attempt(pack(tagged(tag, *start, *random.choices(parts, k=random.randint(0, 4)))))


def test_deep_or_overlong_input_is_refused():
    nested = tagged(4)
    for _ in range(2000):
        nested = tagged(4, nested)
    for data in (
        b"",
        b"\x91" * 100_000,
        b"\xdd\x7f\xff\xff\xff",
        b"\x01\x01",
        pack(nested),
        pack(tagged(99)),
    ):
        with pytest.raises(SerializationError):
            decode(data)


@pytest.mark.parametrize("name", ["this:s", "lazy:Thing", "builtins:print", "builtins:list", "pathlib:Path"])
def test_a_stored_name_imports_and_calls_nothing(name, monkeypatch, capsys):
    lazy = ModuleType("lazy")
    lazy.__getattr__ = print
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    for tag in range(64, 71):
        with pytest.raises(SerializationError):
            decode(pack(tagged(tag, name, {"value": "a"})))
    assert "this" not in sys.modules
    assert capsys.readouterr().out == ""

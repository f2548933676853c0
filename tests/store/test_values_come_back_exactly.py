import dataclasses
import functools
import gc
import threading
import weakref
from collections import defaultdict
from datetime import datetime, tzinfo

import msgspec
import pytest
from langchain_core.messages import AIMessage

from actorgraph.errors import GraphConfigError, SerializationError
from actorgraph.store.codec import MAX_DEPTH, decode, encode, register_type
from tests.store.children import run_python
from tests.store.sample_values import Box, Order, Point, class_values, portrait, standard_values

VALUES = standard_values() + class_values()


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_type_and_contents(value):
    for wrapped in (value, [1, {"a": value}], (value,)):
        before = portrait(wrapped)
        assert portrait(decode(encode(wrapped))) == before
        assert portrait(decode(encode(wrapped), lenient=True)) == before
        assert portrait(wrapped) == before


def test_a_fresh_process_needs_only_to_have_imported_the_classes():
    code = """
        import sys
        from actorgraph.store.codec import decode
        import tests.store.sample_values
        values = [decode(bytes.fromhex(line)) for line in sys.stdin]
        print([type(value).__name__ for value in values])
    """
    values = [value for value in VALUES if "Annotated" not in type(value).__name__]
    stored = "\n".join(encode(value).hex() for value in values).encode()
    assert run_python(code, stdin=stored) == str([type(value).__name__ for value in values])


def test_optional_libraries_load_only_when_a_message_needs_them():
    code = """
        import sys
        from actorgraph.store.codec import decode
        assert not {"pydantic", "langchain_core"} & set(sys.modules)
        message = decode(sys.stdin.buffer.read())
        print(type(message).__name__, message.content, message.id)
    """
    assert run_python(code, stdin=encode(AIMessage("hi", id="1"))) == "AIMessage hi 1"


def test_plain_data_is_plain_messagepack():
    value = {"a": [1, 2.5, None, {"b": b"c"}]}
    assert encode(value) == msgspec.msgpack.encode(value)


def test_messages_are_compact_and_share_nothing():
    data = encode(AIMessage("hi", id="1"))
    assert len(data) < 40
    decode(data).tool_calls.append("changed")
    assert decode(data).tool_calls == []


class Text(str):
    pass


class Items(list):
    pass


@dataclasses.dataclass
class DictWithFields(dict):
    size: int = 0


class Splitting(msgspec.Struct):
    words: object

    def __post_init__(self):
        self.words = self.words.split()


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (threading.Lock(), "lock"),
        (Text("a"), "Text"),
        ({Text("a"): 1}, "Text"),
        (Items(), "Items"),
        (Order(print), "builtin_function_or_method"),
        (Order, "'type'"),
        (memoryview(b""), "memoryview"),
        (defaultdict(lambda: 1), "default_factory"),
        (DictWithFields(), "DictWithFields"),
        (Splitting("a b"), "__post_init__"),
        (datetime(2024, 1, 1, tzinfo=tzinfo()), "tzinfo"),
        (msgspec.msgpack.Ext(4, b"\x90"), "Ext"),
    ],
    ids=lambda each: each if type(each) is str else "",
)
def test_what_would_change_is_refused_by_name(value, named):
    with pytest.raises(SerializationError, match=f"{named}.*\n.*dataclass"):
        encode({"key": [value]})


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: [inner],
        lambda inner: {"a": inner},
        lambda inner: {(): 1, "a": inner},
        lambda inner: {"\ud800": inner},
        lambda inner: (inner,),
        lambda inner: Point(1, inner),
        Order,
        lambda inner: Box(content=inner),
    ],
)
def test_whatever_is_shallow_enough_to_store_can_be_loaded(wrap):
    value = 2**70
    for _ in range(MAX_DEPTH - 1):
        value = wrap(value)
    assert encode(decode(encode(value))) == encode(value)
    with pytest.raises(SerializationError, match="100 levels"):
        encode(wrap(wrap(value)))


def test_a_cycle_is_refused():
    order = Order([])
    order.item += [order, order]
    with pytest.raises(SerializationError, match="contains itself"):
        encode(order)


def test_a_cached_property_is_left_out():
    @dataclasses.dataclass
    class Service:
        @functools.cached_property
        def lock(self):
            return threading.Lock()

    service = Service()
    assert service.lock
    assert vars(decode(encode(service))) == {}


def test_storing_an_instance_does_not_keep_its_class_alive():
    cls = dataclasses.make_dataclass("Passing", ["a"])
    decode(encode(cls(1)))
    alive = weakref.ref(cls)
    del cls
    gc.collect()
    assert alive() is None


def test_a_registered_type_is_stored_under_its_name():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    register_type(Money, lambda money: (money.cents,), lambda data: Money(*data), name="test.money")
    data = encode([Money(5)])
    assert b"test.money" in data
    assert decode(data)[0].cents == 5
    with pytest.raises(GraphConfigError, match="is taken"):
        register_type(Text, str, Text, name="test.money")
    with pytest.raises(GraphConfigError, match="already has a stored form"):
        register_type(tuple, list, tuple)
    unknown = data.replace(b"test.money", b"test.other")
    assert decode(unknown, lenient=True) == [{"__class__": "test.other", "data": (5,)}]
    with pytest.raises(SerializationError, match=r"test\.other.*\n.*register_type"):
        decode(unknown)

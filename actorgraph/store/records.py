"""The stored records and their keys. docs/store-format.md describes both."""

from hashlib import blake2b
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote
from uuid import UUID
from zlib import crc32

from msgspec import DecodeError, Meta, Struct, msgpack

from actorgraph.errors import CorruptStoreError, GraphConfigError, SerializationError, StoreError
from actorgraph.store.changes import Change, Patch

FORMAT = 1
AMENDMENT = 0xFFFF_FFFF
"""The task index under which a `Command` input's update and goto are kept."""

_MAX_THREAD_ID = 65_536

Status = Literal["running", "paused", "done", "failed", "cancelled"]
Source = Literal["input", "loop", "update", "fork"]
# The bounds are checked on reading, so that no stored number can overflow a key or a date.
Seq = Annotated[int, Meta(ge=1, lt=2**48 - 1)]
Time = Annotated[float, Meta(ge=-1e10, le=1e11)]


MAX_RECOVERIES = 3
"""How often one step may be recovered before its thread is set aside."""


class Head(Struct, array_like=True):
    """Where a line stands. Every commit is guarded by the head that its writer last saw."""

    thread_id: bytes
    seq: Seq
    status: Status
    updated: Time
    floor: Seq = 1
    """The oldest checkpoint that retention has left."""
    questions: list[str] = []
    """The ids of the open interrupts."""
    recoveries: int = 0
    """How often `recover()` has started this step."""
    caller: str = ""
    """For a subgraph's line, the call that last used it."""
    given: "Given | None" = None
    error: str = ""


class Given(Struct, array_like=True):
    """What the last call was given: the names and limits that `recover()` needs, and none of the values."""

    recursion_limit: int
    configurable: list[str] = []
    context: bool = False
    planner: bool = False
    graph: str = ""
    gates_before: list[str] = []
    gates_after: list[str] = []


class Checkpoint(Struct, array_like=True):
    """A line between two supersteps, as the difference from checkpoint `seq - 1` unless `base == seq`."""

    seq: Seq
    base: Seq
    """The nearest checkpoint at or before this one that needs no earlier one."""
    parent: Annotated[int, Meta(ge=0)]
    """The checkpoint that this one follows in its timeline; 0 for none."""
    step: Annotated[int, Meta(ge=-1, lt=2**48)]
    source: Source
    created: Time
    values: Patch
    next: "list[str | tuple[str, Change]]"
    ran: list[str] = []
    held: list[str] = []
    arrivals: list[tuple[list[str], str, list[str]]] = []
    notes: Patch | None = None
    """The difference in all that the runtime keeps beside the state."""
    parents: dict[str, Seq] = {}
    """By namespace, the checkpoint that each enclosing graph stood at."""
    origin: tuple[str, Seq] | None = None
    """The enclosing graph's checkpoint whose values a base, and an input, are differences from."""
    is_directed: bool = False
    """Whether one node's edges alone would not give `next`: several tasks, a `goto`, a route or a fallback chose."""
    waited: list[str] = []
    """Those of `next` that an earlier step had reached."""
    settled: list[int] = []
    """The tasks of `next` that had finished before an update, which may have moved their writes into `values`."""


class InNextCheckpoint(Struct, array_like=True, tag=4, gc=False):
    """Stands for a write that the next checkpoint holds: as its change to that key, or as the items that it adds."""

    is_tail: bool


class StoredResult(Struct, array_like=True):
    """What a task returned. Writes are differences from the values that the task saw."""

    writes: list[dict[str, Change | InNextCheckpoint | None]]
    goto: "list[str | tuple[str, Change]]" = []
    route: bytes = b""
    parent: bytes = b""
    follow_edges: bool = True
    overwrites: list[tuple[int, str]] = []
    version: int = 1


class TaskRecord(Struct, array_like=True):
    result: StoredResult | None = None
    attempts: int = 0
    error: str = ""
    interrupts: list[tuple[str, bytes]] = []
    answers: dict[str, bytes] = {}
    once: dict[str, bytes] = {}
    travel: list[tuple[str, Seq]] = []
    """Checkpoints of subgraphs, outermost first, that this task's subgraphs start from."""


Record = TypeVar("Record", Head, Checkpoint, TaskRecord, dict[str, Any], list[Any])
_encode = msgpack.Encoder().encode
_decoders: dict[Any, Any] = {kind: msgpack.Decoder(kind) for kind in (Head, Checkpoint, TaskRecord, dict, list)}
_PREFIX = bytes([FORMAT])


def seal(key: bytes, record: Any) -> tuple[bytes, bytes]:
    """An entry: the format, the record, then a checksum that covers the key too."""
    try:
        body = _PREFIX + _encode(record)
    except UnicodeEncodeError as error:
        raise SerializationError(f"the name {error.object!r} is not valid Unicode, so it cannot be stored.") from None
    return key, body + crc32(body, crc32(key)).to_bytes(4)


def unseal(key: bytes, entry: bytes | None, kind: type[Record]) -> Record:
    if entry is None or len(entry) < 5 or crc32(entry[:-4], crc32(key)).to_bytes(4) != entry[-4:]:
        raise damaged(f"record {key.hex()} {'is missing' if entry is None else 'fails its checksum'}")
    if entry[0] != FORMAT:
        raise StoreError(f"a record has format {entry[0]}, and this actorgraph reads {FORMAT}.\nUpgrade actorgraph.")
    try:
        return _decoders[kind].decode(entry[1:-4])  # type: ignore[no-any-return]
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(f"record {key.hex()} is malformed ({error})") from None


def damaged(how: str) -> CorruptStoreError:
    return CorruptStoreError(f"the store is damaged: {how}.\nRestore a backup, or delete the thread.")


HEADS = b"h"


def digest(text: str, size: int) -> bytes:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=size).digest()


def task_id(line: bytes, seq: int, step: int, index: int) -> str:
    """A task's identity, from names and counters. It starts with `seq`, which files its subgraphs' lines."""
    rest = blake2b(b"%b/%d/%d/%d" % (line, seq, step, index), digest_size=10).hexdigest()
    return f"{seq >> 16:08x}-{seq & 0xFFFF:04x}-{rest[:4]}-{rest[4:8]}-{rest[8:]}"


def thread_name(thread_id: Any) -> str:
    name = str(thread_id)
    if not isinstance(thread_id, str | int | UUID) or not 0 < len(name) <= _MAX_THREAD_ID:
        raise GraphConfigError(
            f"the thread id {name[:40]!r} must be an int, a UUID or a string of 1 to {_MAX_THREAD_ID:,} characters."
        )
    return name


def namespace_part(node: str) -> str:
    """A node's name as it appears in a namespace, where `|`, `:` and a bare number have meanings."""
    if node.isdigit():
        return "%" + node
    return "".join(quote(each) if each in "%|:" else each for each in node) if not node.isalnum() else node


class Address:
    """The keys of one line: the checkpoints of a thread, or of one subgraph call in it."""

    __slots__ = ("head", "line", "ns", "thread", "thread_id")

    def __init__(self, thread_id: str, ns: str = "") -> None:
        self.thread_id, self.ns = thread_id, ns
        self.thread = digest(thread_id, 16)
        self.line = b"t" + self.thread + _line_part(ns)
        self.head = self.line + b"h" if ns else HEADS + self.thread

    def checkpoint(self, seq: int) -> bytes:
        return self.line + b"c" + seq.to_bytes(6)

    def task(self, seq: int, index: int) -> bytes:
        return self.checkpoint(seq) + index.to_bytes(4)

    def subgraphs(self, seq: int) -> bytes:
        """Sorts after the lines of subgraphs called before checkpoint `seq`, and before the rest."""
        return self.line + b"s" + seq.to_bytes(6)

    def of_call(self, node: str, task: str | None) -> "Address":
        """The line of the first subgraph that a task calls; with no task, of one that keeps its own history."""
        above, own = self.ns.split("|") if self.ns else [], namespace_part(node)
        parts = [*above, f"{own}:{task}"] if task else [*(part.partition(":")[0] for part in above), own]
        return Address(self.thread_id, "|".join(parts))

    @property
    def inbox(self) -> bytes:
        return b"t" + self.thread + b"q"


def _line_part(ns: str) -> bytes:
    if not ns:
        return b"r"
    parts = ns.split("|")
    first_call = next((at for at, part in enumerate(parts) if ":" in part), None)
    if first_call is None:
        return b"p" + digest(ns, 8)
    # Only ids count, so renaming a node does not lose the subgraph that is paused inside it.
    ids = [part.rpartition(":")[2] for part in parts[first_call:]]
    try:
        seq = bytes.fromhex(ids[0][:13].replace("-", ""))
    except ValueError:
        seq = b""  # No task has such an id, so this line is empty.
    return _line_part("|".join(parts[:first_call])) + b"s" + seq + digest("|".join(ids), 10)


def checkpoint_id(seq: int) -> str:
    return f"{seq:012d}"


CONFIG_IDS = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
"""The `configurable` keys that say where a run is, as opposed to the caller's own values."""


def checkpoint_config(address: Address, seq: int, parents: dict[str, int]) -> dict[str, Any]:
    """The config that names a checkpoint."""
    names: dict[str, Any] = {"thread_id": address.thread_id, "checkpoint_ns": address.ns}
    names["checkpoint_id"] = checkpoint_id(seq)
    if parents:
        names["checkpoint_map"] = {ns: checkpoint_id(each) for ns, each in {**parents, address.ns: seq}.items()}
    return {"configurable": names}

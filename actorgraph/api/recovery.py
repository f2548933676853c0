"""The calls that look after a whole store: listing, deleting, checking and recovering threads."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, get_args
from weakref import WeakValueDictionary

from actorgraph.actors.fitness import check_line
from actorgraph.actors.guardian import Guardian
from actorgraph.actors.request import Options, Request
from actorgraph.actors.workers import free_depth, kept_loop, off_loop
from actorgraph.api import configs
from actorgraph.api.background import Run
from actorgraph.api.base import GraphBase, State
from actorgraph.api.configs import Config
from actorgraph.api.history import History
from actorgraph.api.supplies import Suppliers
from actorgraph.errors import ActorGraphError, GraphConfigError
from actorgraph.logs import log
from actorgraph.store.reading import ThreadInfo, info_of, thread_id_of
from actorgraph.store.records import MAX_RECOVERIES, Address, Head, Status


class ThreadProblem(NamedTuple):
    thread_id: str
    reason: str


class Recovery(list[Run]):
    """The runs that `recover` began. `skipped` has the unfinished threads that it left, and why."""

    skipped: list[ThreadProblem]


_keepers: WeakValueDictionary[int, GraphBase[Any]] = WeakValueDictionary()
"""The graphs of this process that have a store."""


class Recovering(History[State]):
    def __init__(self, guardian: Guardian, options: Options, config: Config, context_schema: Any) -> None:
        super().__init__(guardian, options, config, context_schema)
        if self.checkpoints:
            _keepers[id(self)] = self

    def list_threads(self, status: Status | None = None) -> Iterator[ThreadInfo]:
        """Every thread in the store, or those with one status, in no set order."""
        if status not in (None, *get_args(Status)):
            raise GraphConfigError(
                f"{status!r} is no thread status.\nUse one of {', '.join(map(repr, get_args(Status)))}."
            )
        heads = self._checkpoints("list_threads").reader.heads()
        return (info_of(head) for head in heads if status in (None, head.status))

    def delete_thread(self, thread_id: Any) -> None:
        """Delete a thread with all its history. A run that holds it fails at its next commit. Blocks."""
        self._checkpoints("delete_thread").delete(Address(configs.thread_name(thread_id)))
        self.guardian.plans.pop(f"{thread_id}|", None)

    def check_threads(self, *, every_graph: bool = False) -> list[ThreadProblem]:
        """The stored threads that this code could not continue. Changes nothing. Blocks.

        It checks those last run under this graph's name or, with `every_graph`, all in the store.
        """
        problems = []
        for head in self._checkpoints("check_threads").reader.heads():
            if not every_graph and self._name_on(head) != self.name:
                continue
            try:
                self._check(Address(thread_id_of(head)))
            except ActorGraphError as error:
                problems.append(ThreadProblem(thread_id_of(head), str(error)))
        return problems

    def _name_on(self, head: Head) -> str:
        """The name of the graph that last ran a thread."""
        return head.given.graph if head.given else self.name

    def _unfinished(self) -> list[str]:
        """The ids of the running threads, but for those that another open graph of this process looks after."""
        store = self._checkpoints("recover")
        graphs = (graph for each in _keepers.valuerefs() if (graph := each()) and not graph.guardian.is_closed)
        others = {each.name for each in graphs if each._checkpoints("recover").owners is store.owners} - {self.name}
        running = (head for head in store.reader.heads() if head.status == "running")
        return [thread_id_of(head) for head in running if self._name_on(head) not in others]

    def _check(self, address: Address) -> None:
        check_line(self._checkpoints("check_threads").reader, self, address, with_called=True)

    def recover(
        self,
        *,
        config_for: Callable[[str], Config] | None = None,
        context_for: Callable[[str], Any] | None = None,
        planner: Any = None,
    ) -> Recovery:
        """Continue, in the background, each thread of this graph that a crash or `close` left unfinished.

        No config value or context is stored, so the two functions supply them by thread id.
        """
        found = self._claim_unfinished(Suppliers(config_for, context_for, planner))
        return self._begin(*found, kept_loop(free_depth(0)))

    async def arecover(
        self,
        *,
        config_for: Callable[[str], Config] | None = None,
        context_for: Callable[[str], Any] | None = None,
        planner: Any = None,
    ) -> Recovery:
        """`recover`, with async nodes on this event loop."""
        found = await off_loop(lambda: self._claim_unfinished(Suppliers(config_for, context_for, planner)))
        return self._begin(*found, asyncio.get_running_loop())

    def _begin(
        self, requests: list[Request], skipped: list[ThreadProblem], loop: asyncio.AbstractEventLoop
    ) -> Recovery:
        recovery = Recovery(self._start(request, loop) for request in requests)
        recovery.skipped = skipped
        for thread_id, reason in skipped:
            log("warning", "thread not recovered", graph=self.name, thread=thread_id, reason=reason)
        return recovery

    def _claim_unfinished(self, suppliers: Suppliers) -> tuple[list[Request], list[ThreadProblem]]:
        store, requests, skipped = self._checkpoints("recover"), [], []
        store.pass_fences()  # A run whose write failed gives its thread up only after it has raised.
        for thread_id in self._unfinished():
            address = Address(thread_id)
            if (claim := store.owners.take_if_free(address)) is None:
                continue  # It has a live owner.
            try:
                head, _ = store.reader.head(address)
                if head and head.status == "running":
                    request = self._recovery_request(head, suppliers)
                    self._check(address)
                    request.claim, claim = claim, None
                    requests.append(request)
            except Exception as error:
                skipped.append(ThreadProblem(thread_id, str(error)))
            finally:
                if claim:
                    store.owners.tell(store.owners.release, claim)
        return requests, skipped

    def _recovery_request(self, head: Head, suppliers: Suppliers) -> Request:
        if (name := self._name_on(head)) != self.name:
            raise ActorGraphError(
                f"the thread was run by a graph named {name!r}, and this one is {self.name!r}.\n"
                "Recover it with that graph or, after a rename, continue it with invoke(None, config)."
            )
        if head.recoveries >= MAX_RECOVERIES:
            raise ActorGraphError(
                f"the process died {head.recoveries} times while recovering this step, so the thread is set aside.\n"
                "Mend the node, then continue the thread with invoke(None, config)."
            )
        request = self._background(None, *suppliers.call_for(head, self.config))
        request.is_recovery = True
        return request

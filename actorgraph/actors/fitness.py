"""Whether today's code could continue a stored line. It only reads, and may block."""

from typing import Any

from actorgraph.actors.planning import stored_plan
from actorgraph.actors.restoring import Restored, restore
from actorgraph.engine.barrier import name_of_target
from actorgraph.errors import IncompatibleThreadError
from actorgraph.graph.topology import Topology
from actorgraph.store.reading import StoreReader
from actorgraph.store.records import Address, task_id


def check_line(reader: StoreReader, graph: Any, address: Address, *, with_called: bool) -> None:
    """Raise unless the compiled `graph` could continue the line, with the subgraphs that it has stopped in."""
    if (found := reader.find(address)) is None:
        return
    position, topology = found[1], graph.topology
    if fragments := position.notes.get("plan"):
        plan = stored_plan(graph.guardian, graph.options, address, fragments)
        topology = Topology(topology.blueprint().include(plan), topology.schema, topology, "planned")
    restored = restore(reader, address, position, topology.schema, graph.options)
    check_subgraphs(reader, topology, address, restored, with_called=with_called)
    restored.amend(topology.schema)
    restored.frame(topology, address.thread_id)


def check_subgraphs(
    reader: StoreReader, topology: Topology, address: Address, restored: Restored, *, with_called: bool
) -> None:
    """`with_called` also checks the graph that a function's code refers to, which is a guess at what it calls."""
    record = restored.position.record
    for index, name in enumerate(map(name_of_target, restored.due)):
        node, memory = topology.nodes.get(name), restored.memories.get(index)
        child = node and not (memory and memory.result) and (node.subgraph or (with_called and node.called))
        if child:
            task = None if child.checkpointer is True else task_id(address.line, record.seq, record.step, index)
            try:
                check_line(reader, child, address.of_call(name, task), with_called=with_called)
            except IncompatibleThreadError as error:
                raise IncompatibleThreadError(f"in subgraph {name!r}: {error}") from error.__cause__

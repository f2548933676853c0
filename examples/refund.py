"""A refund that waits for a person's approval. Each command is a new process; only the store links them.

python examples/refund.py request order-17 250
python examples/refund.py waiting
python examples/refund.py approve order-17
"""

import argparse
from typing import Literal, TypedDict

from actorgraph import START, Command, CompiledGraph, LmdbSaver, ResumeError, Runtime, StateGraph, interrupt

APPROVAL_ABOVE = 100


class Refund(TypedDict, total=False):
    order: str
    amount: int
    outcome: str


def review(refund: Refund) -> Command[Literal["pay", "decline"]]:
    is_approved = refund["amount"] <= APPROVAL_ABOVE or interrupt(f"Refund {refund['amount']} for {refund['order']}?")
    return Command(goto="pay" if is_approved else "decline")


def pay(refund: Refund, runtime: Runtime[None]) -> Refund:
    # A crash can fall between the transfer and its record, so the bank gets a key that stays the same.
    receipt = runtime.once("transfer", lambda: transfer(refund["amount"], idempotency_key=runtime.task_id))
    return {"outcome": f"paid, receipt {receipt}"}


def decline(refund: Refund) -> Refund:
    return {"outcome": "declined"}


def transfer(amount: int, idempotency_key: str) -> str:
    print(f"bank: sent {amount}")
    return idempotency_key[-8:]


def refunds(saver: LmdbSaver) -> CompiledGraph[Refund]:
    builder = StateGraph(Refund).add_node(review).add_node(pay).add_node(decline)
    return builder.add_edge(START, "review").compile(saver)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", default="refunds")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("waiting")
    for name in ("request", "approve", "decline"):
        commands.add_parser(name).add_argument("order")
    commands.choices["request"].add_argument("amount", type=int)
    given = parser.parse_args()
    graph = refunds(LmdbSaver(given.store))

    if given.command == "waiting":
        for thread in graph.list_threads("paused"):
            print(graph.get_state({"configurable": {"thread_id": thread.thread_id}}).interrupts[0].value)
        return
    config = {"configurable": {"thread_id": given.order}}
    if given.command == "request":
        if graph.get_state(config).values:
            raise SystemExit(f"{given.order} already has a refund.")
        result = graph.invoke({"order": given.order, "amount": given.amount}, config)
    else:
        try:
            result = graph.invoke(Command(resume=given.command == "approve"), config)
        except ResumeError:
            raise SystemExit(f"{given.order} is not waiting for approval.") from None
    print(result.get("outcome", "waiting for approval"))


if __name__ == "__main__":
    main()

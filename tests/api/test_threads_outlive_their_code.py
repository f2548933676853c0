import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

from actorgraph import (
    START,
    Batch,
    Command,
    GraphConfigError,
    IncompatibleThreadError,
    InMemorySaver,
    Migration,
    RetentionPolicy,
    Send,
    StateGraph,
    StoreError,
    interrupt,
)
from tests.api.threads import Log, T, asks, before, chain, checksummed, entries, says, side_by_side, thread


@pytest.fixture
def saver():
    """Thread "t" waits in `review`; thread "done" has finished."""
    saver = InMemorySaver()
    graph = chain(saver, draft=says("draft"), review=asks("ok?"))
    for config in (T, thread("done")):
        graph.invoke({"note": "5"}, config)
    graph.invoke(Command(resume="yes"), thread("done"))
    return saver


class Renamed(TypedDict, total=False):
    lines: Annotated[list, operator.add]
    note: int


def test_an_unrelated_change_strands_nothing(saver):
    graph = chain(saver, new=says("new"), write=says("write"), review=asks("reworded?"), send=says("send"))
    assert graph.check_threads() == []
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["draft", "yes", "send"]


def test_a_renamed_paused_node_is_named_and_the_thread_is_untouched(saver):
    graph, stored = chain(saver, draft=says("draft"), reviewer=asks("ok?")), entries(saver)
    [problem] = graph.check_threads()
    assert problem.thread_id == "t"
    assert "'review'" in problem.reason
    for given in (None, Command(resume="yes")):
        with pytest.raises(IncompatibleThreadError, match="'review'"):
            graph.invoke(given, T)
    assert (entries(saver), graph.get_state(T).next) == (stored, ("review",))


def test_migrations_run_in_order_and_once(saver):
    migrations = {
        1: Migration(rename_nodes={"review": "approve"}, rename_keys={"log": "lines"}),
        2: Migration(state=lambda values: values | {"note": int(values["note"]) * 2}),
    }
    options = {"version": 3, "migrations": migrations}
    graph = chain(saver, Renamed, options, approve=lambda state: {"lines": [interrupt(1), interrupt(2)]})
    assert (graph.check_threads(), graph.get_state(T).next) == ([], ("approve",))
    graph.invoke(Command(resume="a", update={"lines": ["extra"]}), T)
    assert graph.invoke(Command(resume="b"), T) == {"lines": ["draft", "extra", "a", "b"], "note": 10}
    assert graph.get_state(T).values["note"] == 10


def test_a_finished_siblings_writes_are_migrated_too():
    saver = InMemorySaver()
    side_by_side(saver, a=lambda state: {"note": "5"}, b=asks("ok?")).invoke({"note": "0"}, T)
    options = {"version": 2, "migrations": {1: Migration(lambda values: values | {"note": int(values["note"])})}}
    graph = side_by_side(saver, options=options, a=says("again"), b=asks("ok?"))
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["yes"], "note": 5}


def test_a_migration_leaves_history_and_replays_as_they_were(saver):
    options = {"version": 2, "migrations": {1: Migration(lambda values: values | {"note": "new"})}}
    graph = chain(saver, options=options, draft=says("draft"), review=says("review"))
    point = before(graph, "draft")
    assert point.values == {"log": [], "note": "new"}
    assert graph.invoke(None, point.config) == {"log": ["draft", "review"], "note": "new"}
    assert graph.fork_from(point.config)["log"] == ["draft", "review"]
    assert graph.invoke(None, graph.update_state(point.config, {"log": ["edit"]}))["log"] == ["edit", "draft", "review"]


def test_a_missing_or_failing_migration_and_older_code_are_named(saver):
    assert "migrations={1:" in chain(saver, options={"version": 2}, review=asks("ok?")).check_threads()[0].reason
    broken = {"version": 2, "migrations": {1: Migration(lambda values: values["absent"])}}
    assert "absent" in chain(saver, options=broken, review=asks("ok?")).check_threads()[0].reason
    newer = chain(saver, options={"version": 2, "migrations": {1: Migration()}}, review=asks("ok?"))
    newer.invoke({}, T)
    with pytest.raises(IncompatibleThreadError, match="newer code"):
        chain(saver, review=asks("ok?")).invoke(None, T)


def test_a_key_that_one_deploy_lacks_comes_back_with_the_next(saver):
    class Narrow(TypedDict):
        log: Annotated[list, operator.add]

    narrow = chain(saver, Narrow, {"retention": RetentionPolicy(keep_last=1)}, review=asks("ok?"))
    assert narrow.invoke(Command(resume="yes"), T) == {"log": ["draft", "yes"]}
    assert chain(saver, review=asks("ok?")).get_state(T).values["note"] == "5"


def test_state_that_no_longer_fits_the_schema_is_listed(saver):
    class Strict(BaseModel):
        log: Annotated[list, operator.add]
        note: list

    problems = chain(saver, Strict, review=asks("ok?")).check_threads()
    assert sorted(each.thread_id for each in problems) == ["done", "t"]
    assert "note" in problems[0].reason


def test_a_renamed_node_inside_a_subgraph_is_found_and_mended():
    saver = InMemorySaver()
    chain(saver, child=chain(a=says("a"), old=asks("ok?"))).invoke({}, T)
    assert "'old'" in chain(saver, child=chain(new=asks("ok?"))).check_threads()[0].reason
    child = chain(options={"version": 2, "migrations": {1: Migration(rename_nodes={"old": "new"})}}, new=asks("ok?"))
    graph = chain(saver, options={"version": 2, "migrations": {1: Migration(rename_nodes={"child": "kid"})}}, kid=child)
    assert graph.check_threads() == []
    assert graph.invoke(Command(resume="yes"), T)["log"] == ["a", "yes"]


@dataclass
class Receipt:
    total: int


def test_a_class_that_is_gone_is_named_with_its_key():
    graph = chain(InMemorySaver(), a=lambda state: {"note": Receipt(5)})
    graph.invoke({}, T)
    stored = dict(entries(graph.checkpointer))
    saver = InMemorySaver()
    saver.commit(
        [Batch([checksummed(key, value[:-4].replace(b"Receipt", b"Removed")) for key, value in stored.items()])]
    )
    [problem] = chain(saver, a=says("a")).check_threads()
    assert "'note'" in problem.reason
    assert "Removed" in problem.reason


def migrated(saver, *migrations, schema=Log):
    options = {"version": len(migrations) + 1, "migrations": dict(enumerate(migrations, 1))}
    return chain(saver, schema, options, draft=says("draft"), review=asks("ok?"))


def test_a_migration_keeps_the_keys_that_it_leaves_out(saver):
    graph = migrated(saver, lambda values: {"note": int(values["note"])})
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["draft", "yes"], "note": 5}


def test_a_migration_erases_the_keys_that_it_pops(saver):
    graph = migrated(saver, lambda values: {"log": [values.pop("note")]})
    assert graph.invoke(Command(resume="yes"), T) == {"log": ["5", "yes"]}


@pytest.mark.parametrize(
    ("version", "migrations", "fault"),
    [
        (2, {1: Migration(rename_keys={"old": "lgo"})}, "'lgo', which the state lacks"),
        (2, {1: Migration(rename_nodes={"old": "reveiw"})}, "'reveiw', which is no node"),
        (3, {1: Migration(rename_keys={"b": "log"}), 2: Migration(rename_keys={"a": "b"})}, "'b', which"),
        (2, {2: Migration()}, "never run"),
        (1, {1: Migration()}, "never run"),
        (2, {"1": Migration()}, "never run"),
    ],
)
def test_a_migration_that_cannot_work_is_refused(version, migrations, fault):
    options = {"version": version, "migrations": migrations}
    with pytest.raises(GraphConfigError, match=fault):
        chain(options=options, review=says("a"))
    with pytest.raises(GraphConfigError, match=fault):
        chain(review=says("a")).with_config(**options)


def test_a_rename_may_be_renamed_again(saver):
    there = Migration(rename_keys={"log": "a"}, rename_nodes={"review": "b"})
    back = Migration(rename_keys={"a": "log"}, rename_nodes={"b": "review"})
    assert migrated(saver, there, back).invoke(Command(resume="yes"), T)["log"] == ["draft", "yes"]


def test_history_stays_readable_where_a_migration_lacks_its_keys(saver):
    graph = migrated(saver, lambda values: {"note": values["note"] + values["log"][0]})
    steps = graph.time_travel("t").steps()
    assert [each.values.get("note") for each in steps] == [None, "5", "5draft"]
    assert ["migration_error" in each.metadata for each in graph.get_state_history(T)] == [False, True, False]
    checkpoint = steps[1].config["configurable"]["checkpoint_id"]
    with pytest.raises(IncompatibleThreadError, match=f"checkpoint {checkpoint} of thread 't'"):
        graph.invoke(None, steps[1].config)


def test_a_waiting_send_has_its_keys_renamed():
    def fan_out(schema, key, saver, **options):
        builder = StateGraph(schema).add_node("w", lambda state: {key: [interrupt("ok?"), *state[key]]})
        return builder.add_conditional_edges(START, lambda state: [Send("w", state)]).compile(saver, **options)

    saver = InMemorySaver()
    fan_out(Log, "log", saver).invoke({"log": ["in"]}, T)
    graph = fan_out(Renamed, "lines", saver, version=2, migrations={1: Migration(rename_keys={"log": "lines"})})
    assert graph.invoke(Command(resume="yes"), T) == {"lines": ["in", "yes", "in"]}


def test_threads_of_another_name_are_checked_on_request(saver):
    graph = chain(saver, options={"name": "renamed"}, approve=asks("ok?"))
    assert graph.check_threads() == []
    assert [each.thread_id for each in graph.check_threads(every_graph=True)] == ["t"]


def test_recover_names_the_threads_that_no_open_graph_looks_after():
    class Dies(InMemorySaver):
        is_dead = False

        def commit(self, batches):
            if self.is_dead:
                raise OSError("gone")
            return super().commit(batches)

    saver = Dies()
    old = chain(saver, options={"name": "old"}, a=lambda state: setattr(saver, "is_dead", True))
    with pytest.raises(StoreError):
        old.invoke({}, T)
    saver.is_dead = False
    new = chain(saver, options={"name": "new"}, a=says("a"))
    assert new.recover().skipped == []
    old.close()
    recovery = new.recover()
    assert (recovery, [(name, "'old'" in reason) for name, reason in recovery.skipped]) == ([], [("t", True)])
    assert new.invoke(None, T) == {"log": ["a"]}

"""Random graphs, each beside a slow and obvious account of what should run next."""

import operator
from functools import partial

from actorgraph import END, START, CircuitBreaker, RateLimit, RestartPolicy, RetryPolicy, Send
from actorgraph.graph.blueprint import Blueprint
from actorgraph.graph.topology import Topology
from actorgraph.state.schema import Schema

SCHEMA = Schema(None, None, None, rules=Blueprint().add_reducer("log", operator.add).rules, strict=None)
ROOT = "m"
CHOICES = {
    "retry_policy": [
        RetryPolicy(max_attempts=n, initial_interval=wait, max_interval=1.5, jitter=jitter)
        for n in (2, 4)
        for wait in (0, 1)
        for jitter in (False, True)
    ],
    "circuit_breaker": [
        CircuitBreaker(n, wait, 3, mode) for n in (1, 2) for wait in (0, 2) for mode in ("fail", "wait")
    ],
    "max_concurrency": [1, 2],
    "rate_limit": [RateLimit(1, 1), RateLimit(3, 2)],
    "mailbox_size": [1, 2],
    "max_abandoned": [1, 2],
    "restart_policy": [RestartPolicy(max_restarts=n, within=4, initial_interval=0.5) for n in (0, 2)],
}


def work(state):
    raise AssertionError("the simulation decides what a node does")


def random_policy(random):
    return {name: random.choice(values) for name, values in CHOICES.items() if random.random() < 0.45}


def either(targets, state):
    return [targets[len(state["log"]) % len(targets)]]


def spread(targets, state):
    return [Send(targets[0], n) for n in range(1 + len(state["log"]) % 3)]


def again(targets, state):
    return [ROOT if len(state["log"]) < 5 else END]


class Version:
    """A topology, and the same graph as plain data. Edges lead to later nodes, but for loops back to the root."""

    def __init__(self, topology, edges, routers, joins):
        self.topology, self.edges, self.routers, self.joins = topology, edges, routers, joins

    def edited(self, random):
        edit, edges = self.topology.blueprint(), self.edges
        names = [name for name in self.topology.nodes if len(name) == 1]
        added = [name for name in self.topology.nodes if len(name) > 1]
        if added and random.random() < 0.5:
            edit.remove_node(name := random.choice(added))
            edges = [edge for edge in edges if name not in edge]
        elif random.random() < 0.5:
            name = random.choice(names)
            edit.replace_node(
                name, partial(work), fallback=self.topology.nodes[name].policy.fallback, **random_policy(random)
            )
        else:
            name, (first, last) = f"x{self.topology.version}", sorted(random.sample(range(len(names)), 2))
            edit.add_node(name, work, **random_policy(random)).add_edge(names[first], name).add_edge(name, names[last])
            edges = [*edges, (names[first], name), (name, names[last])]
        return Version(Topology(edit, SCHEMA, self.topology, "injected"), edges, self.routers, self.joins)

    def reaches(self, source, target):
        after = [b for a, b in self.edges if a == source] + [b for sources, b in self.joins if source in sources]
        after += [b for a, router, targets in self.routers if a == source and router is not again for b in targets]
        after += filter(None, [self.topology.nodes[source].policy.fallback])
        return target in after or any(self.reaches(name, target) for name in after)

    def is_join(self, name):
        defer = self.topology.nodes[name].defer
        return sum(target == name for _, target in self.edges) > 1 if defer is None else defer

    def expected(self, ran_on, log, done, held, met):
        """The next tasks and the held nodes. `met` is the sources that each AND join has seen, and is updated."""
        nodes, reached, jumps = self.topology.nodes, list(held), []
        for task in done:
            jumps += task.result.goto
            if task.result.follow_edges:
                reached += [b for a, b in (self if task.name in nodes else ran_on).edges if a == task.name]
                own = {"log": [*log, *task.result.writes[0]["log"]]}
                reached += [b for a, router, targets in self.routers if a == task.name for b in router(targets, own)]
        left = {task.name for task in done if task.result.follow_edges}
        for join in self.joins:
            met[join] = met.get(join, set()) | left.intersection(join[0])
            if met[join] == set(join[0]):
                reached.append(join[1])
                del met[join]
        sends = [each for each in reached if isinstance(each, Send)]
        names = [name for name in nodes if name in reached]
        waiting = [name for name in names if self.is_join(name)]
        going = {*names} - {*waiting} | {*jumps}
        busy = going | {send.node for send in sends}
        clear = [name for name in waiting if not any(self.reaches(other, name) for other in (*busy, *waiting))]
        going |= {*([name for name in clear if not nodes[name].defer] or ([] if busy else clear[:1]))}
        return (*sorted(going), *sends), tuple(name for name in waiting if name not in going)


def random_version(random):
    # The names are not in graph order, so that merge order is not either.
    names = [ROOT, *random.sample("abcxyz", random.randint(1, 4))]
    blueprint, edges, routers, joins = Blueprint().add_edge(START, ROOT), set(), [], []
    for position, name in enumerate(names):
        earlier, later, kind = names[:position], names[position + 1 :], random.random()
        fallback = random.choice(later) if later and random.random() < 0.4 else None
        defer = random.choice((None, None, None, True, False)) if earlier else None
        blueprint.add_node(name, work, defer=defer, fallback=fallback, **random_policy(random))
        if len(earlier) > 1 and kind < 0.2:
            joins.append((tuple(sorted(random.sample(earlier, 2))), name))
        elif earlier and kind < 0.45:
            router, targets = random.choice(((spread, [name]), (either, [name, *later[:1]])))
            routers.append((random.choice(earlier), router, targets))
        elif earlier:
            edges.update((source, name) for source in random.choices(earlier, k=2))
    if random.random() < 0.2:
        routers.append((random.choice(names), again, [ROOT, END]))
    for source, target in (*sorted(edges), *((list(sources), target) for sources, target in joins)):
        blueprint.add_edge(source, target)
    for source, router, targets in routers:
        blueprint.add_conditional_edges(source, partial(router, targets), targets)
    return Version(Topology(blueprint, SCHEMA), sorted(edges), routers, joins)

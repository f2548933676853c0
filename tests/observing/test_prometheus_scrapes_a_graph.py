"""A real Prometheus, on loopback, against the metrics, the alert rules and the Grafana dashboard."""

import json
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

import actorgraph
from actorgraph import CircuitBreaker, LmdbSaver
from tests.observing.staging import command, eventually, idle, samples, single, thread

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="prometheus and promtool are not on PATH (apt-get install prometheus)",
)
DASHBOARD = json.loads(command("export", "grafana").out)
ALERTS = command("export", "alerts").out
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
RULES = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(ALERTS)["groups"][0]["rules"]}


@pytest.fixture
def graph(tmp_path):
    with LmdbSaver(tmp_path / "store") as saver:
        graph = single(idle, 'odd "name"\n', saver, circuit_breaker=CircuitBreaker())
        traffic(graph)
        yield graph


def traffic(graph):
    [node] = graph.nodes
    graph.pause_node(node)
    run = graph.start({}, thread("t"))
    eventually(lambda: graph.explain("t").kind == "paused")
    graph.resume_node(node)
    run.result(60)


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *map(str, arguments)], capture_output=True, text=True, timeout=100, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def prometheus(folder, target):
    job = {"job_name": "app", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(["prometheus", *flags, "--web.listen-address=127.0.0.1:0"], stderr=log)
    try:
        text = eventually((folder / "log").read_text, lambda text: "Server is ready" in text and "Listening on" in text)
        yield int(re.search(r'"Listening on".*?127\.0\.0\.1:(\d+)', text)[1])
    finally:
        server.kill()
        server.wait()


def answers(port, query):
    query = query.replace("$graph", "shop").replace("$__rate_interval", "5m")
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", f"/api/v1/query?{urlencode({'query': query})}")
        answer = json.load(connection.getresponse())
    assert answer["status"] == "success", (query, answer)
    return [each["value"][1] for each in answer["data"]["result"] if each["value"][1] != "NaN"]


def test_the_dashboard_and_the_rules_name_only_metrics_that_exist(graph):
    named = set(re.findall(r"actorgraph_\w+", " ".join([*QUERIES, *RULES.values()])))
    assert named and named <= {sample.name for sample in samples(graph.metrics())}


@needs_prometheus
def test_promtool_accepts_the_metrics(graph):
    promtool("check", "metrics", input=graph.metrics())
    promtool("check", "metrics", input=single(idle, "half a pair: \ud800").metrics())


@needs_prometheus
def test_every_query_of_the_dashboard_returns_data(graph, tmp_path):
    def without_data():
        traffic(graph)
        return [query for query in QUERIES if not answers(port, query)]

    with actorgraph.serve(graph) as server, prometheus(tmp_path, urlsplit(server.url).netloc) as port:
        eventually(lambda: answers(port, "up") == ["1"])
        eventually(without_data, lambda queries: not queries)


@needs_prometheus
def test_a_graph_with_no_circuits_shows_none_open_and_not_missing_data(tmp_path):
    [query] = [each for each in QUERIES if each.startswith("sum(actorgraph_circuit_state")]
    with actorgraph.serve(single(idle)) as server, prometheus(tmp_path, urlsplit(server.url).netloc) as port:
        eventually(lambda: answers(port, "up") == ["1"])
        assert eventually(lambda: answers(port, query)) == ["0"]


INCIDENTS = {
    "ActorgraphStoreFailing": {"commit_failures_total": "0+1x30"},
    "ActorgraphRunsFailing": {'runs_total{outcome="failed"}': "0+1x30", 'runs_total{outcome="done"}': "0+9x30"},
    "ActorgraphCircuitOpen": {"circuit_state": "2x30"},
    "ActorgraphNodeHung": {"oldest_attempt_seconds": "0+60x30"},
    "ActorgraphMailboxFilling": {"mailbox_fill_ratio": "1x30"},
    "ActorgraphRestartLoop": {"restarts_total": "0+3x30"},
    "ActorgraphNodePaused": {"node_paused": "1x30", "mailbox_depth": "3x30"},
    "ActorgraphStoreSlow": {'commit_seconds_bucket{le="2.5"}': "0x30", 'commit_seconds_bucket{le="+Inf"}': "0+5x30"},
}


@needs_prometheus
def test_each_incident_fires_its_alert_and_no_other(tmp_path):
    assert INCIDENTS.keys() == RULES.keys()
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": f"actorgraph_{name}", "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "25m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                }
            ],
        }
        for alert, series in INCIDENTS.items()
    ]
    (tmp_path / "alerts.yml").write_text(ALERTS)
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"rule_files": ["alerts.yml"], "tests": tests}))
    promtool("check", "rules", "alerts.yml", cwd=tmp_path)
    promtool("test", "rules", "test.yml", cwd=tmp_path)

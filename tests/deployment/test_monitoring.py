"""The metrics, alert rules and dashboard, judged by Prometheus and promtool."""

import json
import re
import urllib.parse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import pytest

from chart import EVERYTHING, NO_TLS, Objects, everything, gateway_pod, render
from support import ROOT, Gateway, eventually, free_port, http_get, run, running

JOB = "shop/cachegate"


@pytest.fixture(scope="module")
def objects() -> Objects:
    return render("--values", EVERYTHING)


@pytest.fixture
def rules(objects: Objects, tmp_path: Path) -> Path:
    (tmp_path / "rules.yaml").write_text(json.dumps(objects["PrometheusRule", "cachegate"]["spec"]))
    return tmp_path / "rules.yaml"


@pytest.fixture
def pod(tmp_path: Path, redis_url: str) -> Iterator[Gateway]:
    with gateway_pod(everything(tmp_path, redis_url, tls=NO_TLS), tmp_path) as pod:
        pod.get("product", "1", "2")
        with pytest.raises(grpc.RpcError):
            pod.get("product", "not a number")
        yield pod


def alerts(objects: Objects) -> dict[str, Any]:
    (group,) = objects["PrometheusRule", "cachegate"]["spec"]["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


def dashboard(objects: Objects) -> str:
    return str(objects["ConfigMap", "cachegate-dashboard"]["data"]["cachegate.json"])


def test_promtool_accepts_the_metrics_and_each_one_in_use_exists(objects: Objects, pod: Gateway) -> None:
    metrics = http_get(pod.ports["admin"], "/metrics")[1]
    run("promtool", "check", "metrics", stdin=metrics)

    asked = set(re.findall(r"cachegate_\w+", json.dumps(alerts(objects)) + dashboard(objects)))
    assert len(asked) > 20
    assert asked - set(re.findall(r"^cachegate_\w+", metrics, re.MULTILINE)) == set()

    documented = re.findall(r"`(cachegate_\w+)`", (ROOT / "docs/observability.md").read_text())
    assert set(documented) == set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))


def test_prometheus_has_data_for_every_query_of_the_dashboard(objects: Objects, pod: Gateway, tmp_path: Path) -> None:
    assert objects["ServiceMonitor", "cachegate"]["spec"]["endpoints"][0]["relabelings"][0]["replacement"] == JOB
    scrape = {
        "job_name": JOB,
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{pod.ports['admin']}"]}],
    }
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [scrape]}))
    port = free_port()

    def series(query: str) -> Any:
        for variable, value in {"$job": JOB, "$namespace": ".*", "$__rate_interval": "1m"}.items():
            query = query.replace(variable, value)
        code, body = http_get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": query}))
        assert code in (200, 503), body
        return code == 200 and json.loads(body)["data"]["result"]

    options = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/series"]
    with running("prometheus", *options, f"--web.listen-address=127.0.0.1:{port}", port=port):
        for panel in json.loads(dashboard(objects))["panels"]:
            for target in panel["targets"]:
                eventually(f"{target['expr']} has data", partial(series, target["expr"]))


# For each alert, the series that it reads: as they are when all is well, and when it should fire.
SERIES = {
    "CachegateDown": {"up{}": ("1x40", "0x40")},
    "CachegateLowHitRatio": {
        'cachegate_gets_total{tier="l1"}': ("0+900x40", "0+700x40"),
        'cachegate_gets_total{tier="origin"}': ("0+100x40", "0+300x40"),
    },
    "CachegateErrors": {
        "cachegate_get_errors_total{}": ("0+5x40", "0+20x40"),
        "cachegate_get_duration_seconds_count{}": ("0+1000x40", "0+1000x40"),
    },
    "CachegateSlowQueries": {
        "cachegate_origin_slow_queries_total{}": ("0+4x40", "0+6x40"),
        "cachegate_origin_queries_total{}": ("0+100x40", "0+100x40"),
    },
    "CachegateRefreshQueueFull": {
        "cachegate_refresh_queued{}": ("70x40", "90x40"),
        "cachegate_refresh_queue_capacity{}": ("100x40", "100x40"),
    },
    "CachegateOriginBreakerOpen": {"cachegate_origin_breaker_open{}": ("0x40", "1x40")},
    "CachegateOriginNotFollowed": {'cachegate_follow_unverified_namespaces{origin="shop"}': ("0x30", "1x30")},
    "CachegateRedisBreakerOpen": {"cachegate_redis_breaker_open{}": ("0x40", "1x40")},
    "CachegateLeaseLost": {"cachegate_lease_held{}": ("1x40", "0x40")},
    "CachegateRedisMemoryHigh": {
        "cachegate_redis_used_memory_bytes{}": ("95x40", "95x40"),
        "cachegate_redis_max_memory_bytes{}": ("0x40", "100x40"),
    },
    "CachegateRedisConnectionsHigh": {
        "cachegate_redis_connected_clients{}": ("70x40", "90x40"),
        "cachegate_redis_max_clients{}": ("100x40", "100x40"),
    },
    "CachegatePolicyProblems": {"cachegate_policy_problems{}": ("0x40", "2x40")},
}
PER_NAMESPACE = {"CachegateLowHitRatio", "CachegateErrors", "CachegateSlowQueries"}


def test_each_alert_fires_for_its_own_trouble_alone(objects: Objects, rules: Path, tmp_path: Path) -> None:
    def case(firing: str | None) -> object:
        inputs = [
            {"series": name.replace("{", f'{{job="{JOB}",namespace="{namespace}",'), "values": values[alert == firing]}
            for alert, series in SERIES.items()
            for name, values in series.items()
            for namespace in (("product", "stock") if alert in PER_NAMESPACE else ("shop",))
        ]
        labels = f'alertname="{firing}",namespace="shop"'
        expected = [{"labels": f"{{{labels}}}", "value": 1}] if firing else []
        if firing in PER_NAMESPACE:
            expected = [
                {"labels": f'{{{labels},cache_namespace="{name}"}}', "value": 1} for name in ("product", "stock")
            ]
        check = {
            "expr": 'count by (alertname, namespace, cache_namespace) (ALERTS{alertstate="firing"})',
            "eval_time": "35m",
            "exp_samples": expected,
        }
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    assert alerts(objects).keys() == SERIES.keys()
    run("promtool", "check", "rules", rules)
    cases = {"rule_files": [str(rules)], "tests": [case(firing) for firing in [None, *SERIES]]}
    (tmp_path / "cases.yaml").write_text(json.dumps(cases))
    run("promtool", "test", "rules", tmp_path / "cases.yaml")


def test_the_runbook_covers_each_alert(objects: Objects) -> None:
    headings = re.findall(r"^### (Cachegate\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert set(headings) == alerts(objects).keys()

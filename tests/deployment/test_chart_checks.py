"""What the chart refuses to render, and the spellings that it must let through."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from chart import REDIS, RELEASE, deployment, lay_out, render
from support import BINARY, PRODUCT, ROOT, attempt, make_shop, run

SHOP = "config.origins.shop.url=sqlite:shop.db"
POLICY = "origin: shop\nquery: SELECT id FROM product WHERE id = :key\n"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("replicaCount=2", "more than one pod needs config.redis"),
        ("autoscaling.enabled=true", "more than one pod needs config.redis"),
        ("config.shutdown.delay=5s", "config.shutdown.delay needs config.redis"),
        ("replicaCount=2,config.redis.prefix=shop", "redis"),
        (f"{REDIS},autoscaling.enabled=true,autoscaling.minReplicas=11", "above autoscaling.maxReplicas"),
        ("token.enabled=false", "set config.auth.clients"),
        ("config.auth=none,token.existingSecret=mine", "token.existingSecret has no effect"),
        ("tls.mutual=true", "tls.mutual needs tls.existingSecret"),
        ("prometheusRule.enabled=true", "prometheusRule needs serviceMonitor"),
        ("ports.admin=50051", "must differ"),
        ("ports.resp=8080,ports.http=8080", "must differ"),
        ("config.http.listen=127.0.0.1:1", "config.http is set by the chart"),
        ("ports.resp=6380,config.resp.listen=127.0.0.1:1", "config.resp.listen is set by the chart"),
        ("config.resp.allow_unverified=true", "no effect without ports.resp"),
        ("ports.resp=6380,config.resp.unverified=true", "config.resp.unverified is not a field"),
        ("namespaces.product.origin=shop,namespaces.product.query=SELECT 1", "not in config.origins"),
        ("namespaces.product.origin=shop", "query"),
        ("replicas=2", "replicas"),
        ("namespaces.product.origin=shop,namespaces.product.query=SELECT 1,namespaces.product.tll=1m", "tll"),
        ("config.listen=127.0.0.1:1", "listen"),
        ("tracing.sampleRatio=1.5", "sampleRatio"),
        ("config.origins.shop.url=mysql://app:hunter2@db/shop", "config.origins.shop.url holds a password"),
        ("config.origins.shop.url=postgres://db/shop?password=hunter2", "config.origins.shop.url holds a password"),
        (f"{REDIS},config.redis.password=hunter2", "config.redis.password holds a password"),
        ("config.redis.cluster.urls[0]=redis://:hunter2@redis", "config.redis.cluster.urls.0 holds a password"),
        ("config.auth.clients[0].name=a,config.auth.clients[0].token=hunter2", "clients.0.token holds a password"),
        (f"{SHOP},config.origins.shop.password=hunter2", "config.origins.shop.password holds a password"),
        (f"{SHOP},config.origins.shop.breaker.failurs=3", "config.origins.shop.breaker.failurs is not a field"),
        (f"{SHOP},config.origins.shop.max_connections=0", "max_connections must be from 1 to 10000"),
        (f"{SHOP},config.origins.shop.timeout=2", "timeout must be a duration"),
        (f"{REDIS},config.redis.tls.cacert=ca.crt", "config.redis.tls.cacert is not a field"),
        ("config.redis.sentinel.master=main", "config.redis.sentinel.urls is required"),
        (f"{SHOP},config.origins.shop.follow=maybe", "follow must be true or false"),
        (f"{SHOP},config.origins.shop.follow.max_lag=5", "follow.max_lag must be a duration"),
        ("config.l2.capacity=1MiB", "config.l2 is not a field"),
        ("config.l1.capacity=2GiB", "resources.limits.memory must be at least 3152Mi"),
        ("config.connections.max=1025", "at least 513Mi"),
        ("config.connections.max=10_000", "at least 1073Mi"),
        ("config.connections.max=${MOST}", "config.connections.max must fit the memory limit"),
        ("config.l1.capacity=2147483648", "at least 3152Mi"),
        ("config.l1.capacity=0.4 gb", "at least 653Mi"),
        ("config.l1.capacity=lots", "config.l1.capacity must be a size"),
        ("resources.limits.memory=256Mi", "at least 464Mi"),
        ("resources.limits.memory=512m", "at least 464Mi"),
        ("config.shutdown.drain=26s", "terminationGracePeriodSeconds must be at least 31"),
        (f"{REDIS},config.shutdown.drain=1m 500ms", "at least 71"),
        (f"{REDIS},config.shutdown.delay=20s", "at least 35"),
        (f"{REDIS},terminationGracePeriodSeconds=19", "at least 20"),
        ("config.l1.capacity=${L1:-2GiB}", "config.l1.capacity shapes the pod"),
        (f"{REDIS},config.redis.prefix=${{PREFIX}}", "config.redis.prefix shapes the pod"),
        ("config.origins.shop.url=${DATABASE_URL}", "${DATABASE_URL}, which is not set under env"),
    ],
)
def test_refuses(settings: str, cause: str) -> None:
    result = attempt("helm", "template", *RELEASE, "--set", settings)
    assert result.returncode != 0
    assert cause in result.stderr
    assert "hunter2" not in result.stderr


def render_policy_file(folder: Path, text: str) -> subprocess.CompletedProcess[str]:
    (folder / "product.yaml").write_text(text)
    return attempt(
        "helm", "template", *RELEASE, "--set", SHOP, "--set-file", f"namespaces.product={folder}/product.yaml"
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("tlt: 5m", "tlt is not a field"),
        ("key: {type: int, mni: 1}", "key.mni is not a field"),
        ("key: {parts: [{name: a, tpye: int}]}", "key.parts.0.tpye is not a field"),
        ("key: {type: integer}", "key.type must be one of int, string, uuid"),
        ("key: int", "key must be a mapping"),
        ("key: {type: int, min: one}", "key.min must be a whole number"),
        ("ttl: 300", "ttl must be a duration"),
        ("ttl: 5M", "ttl must be a duration"),
        ("ttl: 5 minuts", "ttl must be a duration"),
        ("ttl: [5m]", "ttl must be one value"),
        ("max_value_size: big", "max_value_size must be a size"),
        ("follow: {table: [product]}", "follow.table is not a field"),
        ("batch: maybe", "batch must be true or false"),
        ("warm: {timeout: 1m}", "warm.keys_query is required"),
        ("invalidate_with: home", "invalidate_with must be a list"),
        ("invalidate_with: [{namespace: home, scope: all}]", "invalidate_with names home"),
    ],
)
def test_refuses_a_wrong_policy_as_a_file_and_as_values(tmp_path: Path, fields: str, cause: str) -> None:
    values = json.dumps({"namespaces": {"product": yaml.safe_load(POLICY + fields)}})
    as_values = attempt("helm", "template", *RELEASE, "--set", SHOP, "--values", "-", stdin=values)
    for result in (render_policy_file(tmp_path, POLICY + fields), as_values):
        assert result.returncode != 0
        assert f"namespaces.product.{cause}" in result.stderr


@pytest.mark.parametrize(("text", "cause"), [("", "origin is required"), ("ttl: [", "YAML"), ("product.yaml", "YAML")])
def test_refuses_a_file_that_holds_no_policy(tmp_path: Path, text: str, cause: str) -> None:
    result = render_policy_file(tmp_path, text)
    assert result.returncode != 0
    assert cause in result.stderr


@pytest.mark.parametrize(
    "settings",
    [
        "config.l1.capacity=2GiB,resources.limits.memory=3152Mi",
        "config.l1.capacity=2GiB,resources.limits.memory=4G",
        "config.l1.capacity=2GiB,resources.limits=null",
        "config.shutdown.drain=25s",
        f"{SHOP},config.origins.shop.follow.max_lag=2s",
        f"{REDIS},config.shutdown.delay=0,config.shutdown.drain=1m,terminationGracePeriodSeconds=65",
    ],
)
def test_takes_what_just_fits(settings: str) -> None:
    assert deployment(render("--set", settings))


@pytest.mark.parametrize(
    ("settings", "connections"),
    [
        ("replicaCount=1", {"max": 1024}),
        ("resources.limits.memory=1Gi,config.connections.max_age=1m", {"max": 9216, "max_age": "1m"}),
        ("resources.limits.memory=4Gi", {"max": 10000}),
        ("config.connections.max=1024", {"max": 1024}),
        ("resources.limits.memory=449Mi,config.connections.max=16", {"max": 16}),
        ("resources.limits=null", None),
    ],
)
def test_connections_fit_the_memory_limit(settings: str, connections: object) -> None:
    maps = (found.get("data") or {} for (kind, _), found in render("--set", settings).items() if kind == "ConfigMap")
    (config,) = (yaml.safe_load(files["cachegate.yaml"]) for files in maps if "cachegate.yaml" in files)
    assert config.get("connections") == connections


def test_takes_the_spellings_that_the_gateway_takes(tmp_path: Path) -> None:
    shop = {"url": make_shop(tmp_path), "max_connections": "1_0", "timeout": "${TIMEOUT:-1s}", "breaker": None}
    config = {"origins": {"shop": shop}, "l1": {"capacity": 100_000_000}, "refresh": {"workers": "${WORKERS}"}}
    policy = {
        **PRODUCT,
        "key": {"type": "INT", "min": "-5", "max": 10**12},
        "rebuild": "Logical_Expire",
        "max_stale": "Forever",
        "ttl": "1H 30 mins",
        "absent_ttl": "1.5s",
        "stale_if_error": 0,
        "batch": "off",
        "max_value_size": "1.5 mb",
        "fallback": {"any": ["thing"]},
    }
    namespaces = {"as_values": policy, "as_text": json.dumps(policy), "removed": None}
    objects = render(values={"config": config, "namespaces": namespaces, "env": [{"name": "WORKERS", "value": "2"}]})
    container = lay_out(objects, deployment(objects)["spec"]["template"]["spec"], tmp_path)
    assert "as_text" in run(BINARY, "check", "--config", container.command[-1], env=container.env)


def test_takes_every_policy_of_format_1() -> None:
    folder = ROOT / "tests/fixtures/v1"
    origins = {
        name: {"url": "sqlite:shop.db"} for name in yaml.safe_load((folder / "cachegate.yaml").read_text())["origins"]
    }
    policies = {file.stem: file.read_text() for file in (folder / "namespaces").iterdir()}
    objects = render(values={"config": {"origins": origins}, "namespaces": policies})
    assert sorted(objects["ConfigMap", "cachegate-namespaces"]["data"].values()) == sorted(policies.values())


def test_takes_a_password_by_reference() -> None:
    url = "mysql://app:${PASSWORD}@db:3306/shop"
    env = [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "shop", "key": "password"}}}]
    objects = render("--set", REDIS, values={"config": {"origins": {"shop": {"url": url}}}, "env": env})
    assert url in objects["ConfigMap", "cachegate"]["data"]["cachegate.yaml"]

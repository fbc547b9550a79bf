"""What the chart renders and refuses, and the binary started from what it renders."""

import json
import tomllib
from pathlib import Path

import grpc
import pytest
import yaml

from chart import CHART, NO_TLS, RELEASE, Objects, everything, free_ports, gateway_pod, lay_out, render, secret
from support import BINARY, PATIENCE_SECONDS, PRODUCT, ROOT, TOKEN, attempt, http_get, make_shop, run

REDIS = "config.redis.url=redis://redis"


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
    ],
)
def test_refuses(settings: str, cause: str) -> None:
    result = attempt("helm", "template", *RELEASE, "--set", settings)
    assert result.returncode != 0
    assert cause in result.stderr
    assert "hunter2" not in result.stderr


def test_takes_a_password_by_reference() -> None:
    url = "mysql://app:${DATABASE_PASSWORD}@db:3306/shop"
    objects = render(values={"config": {"origins": {"shop": {"url": url}}}})
    assert url in objects["ConfigMap", "cachegate"]["data"]["cachegate.yaml"]


def test_only_pods_with_redis_surge() -> None:
    assert render()["Deployment", "cachegate"]["spec"]["strategy"] == {"type": "Recreate"}
    assert render("--set", REDIS)["Deployment", "cachegate"]["spec"]["strategy"]["type"] == "RollingUpdate"


def test_a_config_change_rolls_the_pods_and_a_policy_change_does_not() -> None:
    def pod(capacity: str, ttl: str) -> object:
        config = {"origins": {"shop": {"url": "sqlite:shop.db"}}, "l1": {"capacity": capacity}}
        objects = render(values={"config": config, "namespaces": {"product": {**PRODUCT, "ttl": ttl}}})
        return objects["Deployment", "cachegate"]["spec"]["template"]

    assert pod("1GiB", "1m") == pod("1GiB", "2m")
    assert pod("1GiB", "1m") != pod("2GiB", "1m")


def test_no_network_rule_admits_everybody() -> None:
    objects = render(values={"networkPolicy": {"enabled": True, "grpcFrom": []}})
    (rule,) = objects["NetworkPolicy", "cachegate"]["spec"]["ingress"]
    assert rule["from"] == [{"podSelector": {"matchLabels": objects["Pod", "cachegate-test"]["metadata"]["labels"]}}]


def test_the_chart_names_the_crates_version() -> None:
    crate = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == crate["version"]


def test_the_values_schema_knows_the_gateways_fields() -> None:
    values = json.loads((CHART / "values.schema.json").read_text())["properties"]
    ours, theirs = values["config"]["properties"], json.loads(run(BINARY, "schema", "config"))["properties"]
    assert theirs.keys() - ours.keys() == {"listen", "admin_listen", "namespaces_dir", "tls"}

    sections = [(ours[name], theirs[name]) for name in ("redis", "l1", "refresh", "connections", "shutdown")]
    sections.append((ours["origins"]["additionalProperties"], theirs["origins"]["additionalProperties"]))
    sections.append((values["namespaces"]["additionalProperties"], json.loads(run(BINARY, "schema", "policy"))))
    for in_chart, in_gateway in sections:
        assert set(in_chart["propertyNames"]["enum"]) == in_gateway["properties"].keys()


def helm_test(objects: Objects, root: Path) -> str:
    container = lay_out(objects, objects["Pod", "cachegate-test"]["spec"], root / "test")
    address = container.env["CACHEGATE_ADDR"].replace("cachegate.shop.svc", "127.0.0.1")
    return run(*container.command, env={**container.env, "CACHEGATE_ADDR": address})


def test_the_default_pod_passes_its_probes_and_helm_test(tmp_path: Path) -> None:
    objects = render(values=free_ports())
    with gateway_pod(objects, tmp_path):
        helm_test(objects, tmp_path)


def test_a_policy_given_as_a_file_is_served_without_auth(tmp_path: Path) -> None:
    policy = f"namespaces.product={ROOT}/examples/compose/namespaces/product.yaml"
    config = {"origins": {"shop": {"url": make_shop(tmp_path)}}, "auth": "none"}
    objects = render("--set-file", policy, values={**free_ports(), "config": config})
    with gateway_pod(objects, tmp_path) as pod:
        assert json.loads(pod.get("product", "1")[0].json)["name"] == "Kettle"
        assert "product" in helm_test(objects, tmp_path)


def test_the_full_pod_serves_with_its_token_and_stops_in_its_grace_period(
    tmp_path: Path, redis_url: str, capfd: pytest.CaptureFixture[str]
) -> None:
    objects = everything(tmp_path, redis_url, tls=NO_TLS)
    capfd.readouterr()
    with gateway_pod(objects, tmp_path) as pod:
        assert json.loads(pod.get("product", "1")[0].json)["name"] == "Kettle"
        assert http_get(pod.admin_port, "/")[0] == 401
        assert http_get(pod.admin_port, "/", pod.token)[0] == 200

        token, pod.token = pod.token, "wrong"
        with pytest.raises(grpc.RpcError) as refusal:
            pod.get("product", "1")
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

        pod.process.terminate()
        grace = objects["Deployment", "cachegate"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
        assert pod.process.wait(min(grace, PATIENCE_SECONDS)) == 0
    log = "".join(capfd.readouterr())
    assert [json.loads(line) for line in log.splitlines()]
    assert token not in log


def test_helm_test_passes_under_mutual_tls(tmp_path: Path, redis_url: str) -> None:
    new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    ca, ca_key, cert, key = (tmp_path / name for name in ("ca.crt", "ca.key", "tls.crt", "tls.key"))
    run(*new, "-subj", "/CN=authority", "-out", ca, "-keyout", ca_key)
    leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=DNS:cachegate.shop.svc"]
    run(*new, "-subj", "/CN=gateway", *leaf, "-CA", ca, "-CAkey", ca_key, "-out", cert, "-keyout", key)

    certificate = secret("certificate", **{file.name: file.read_text() for file in (ca, cert, key)})
    objects = everything(tmp_path, redis_url) | certificate
    with gateway_pod(objects, tmp_path):
        assert "product" in helm_test(objects, tmp_path)


def test_the_compose_example_passes_check(tmp_path: Path, redis_url: str) -> None:
    folder = ROOT / "examples/compose"
    env = {"CACHEGATE_TOKEN": TOKEN, "DATABASE_URL": make_shop(tmp_path), "REDIS_URL": redis_url}
    assert (
        env.keys()
        <= yaml.safe_load((folder / "compose.yaml").read_text())["services"]["cachegate"]["environment"].keys()
    )
    assert "product" in run(BINARY, "check", "--config", folder / "cachegate.yaml", env=env)

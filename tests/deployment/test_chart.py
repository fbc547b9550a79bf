"""What the chart renders, and the binary started from what it renders."""

import json
import tomllib
from pathlib import Path

import grpc
import pytest
import yaml

from chart import (
    CHART,
    NO_TLS,
    REDIS,
    Objects,
    deployment,
    everything,
    free_ports,
    gateway_pod,
    lay_out,
    render,
    secret,
)
from support import BINARY, PATIENCE_SECONDS, PRODUCT, ROOT, TOKEN, http_get, make_shop, run


def test_only_pods_with_redis_surge() -> None:
    assert deployment(render())["spec"]["strategy"] == {"type": "Recreate"}
    assert deployment(render("--set", REDIS))["spec"]["strategy"]["type"] == "RollingUpdate"


def test_a_config_change_rolls_the_pods_and_a_policy_change_does_not() -> None:
    def pod(capacity: str, ttl: str) -> object:
        config = {"origins": {"shop": {"url": "sqlite:shop.db"}}, "l1": {"capacity": capacity}}
        objects = render(values={"config": config, "namespaces": {"product": {**PRODUCT, "ttl": ttl}}})
        return deployment(objects)["spec"]["template"]

    assert pod("64MiB", "1m") == pod("64MiB", "2m")
    assert pod("64MiB", "1m") != pod("128MiB", "1m")


def test_the_users_affinity_is_kept_beside_the_charts() -> None:
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    rule = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "database"}}}
    affinity = {"podAffinity": {required: [rule]}, "podAntiAffinity": {required: [rule]}}
    objects = render(values={"affinity": affinity, "clusterTopologyKey": "topology.kubernetes.io/region"})
    rendered = deployment(objects)["spec"]["template"]["spec"]["affinity"]
    assert rendered["podAntiAffinity"][required].pop()["topologyKey"] == "topology.kubernetes.io/region"
    assert rendered == affinity


def test_no_network_rule_admits_everybody() -> None:
    objects = render(values={"networkPolicy": {"enabled": True, "grpcFrom": []}})
    (rule,) = objects["NetworkPolicy", "cachegate"]["spec"]["ingress"]
    assert rule["from"] == [{"podSelector": {"matchLabels": objects["Pod", "cachegate-test"]["metadata"]["labels"]}}]


@pytest.mark.parametrize("further", [{}, {"resp": 6380, "http": 8080}])
def test_each_protocol_that_has_a_port_can_be_reached(further: dict[str, int]) -> None:
    objects = render(values={"ports": further, "networkPolicy": {"enabled": True}})
    expected = {"grpc": 50051, **further}
    for name, more in (("cachegate", {}), ("cachegate-headless", {"admin": 9464})):
        assert {
            port["targetPort"]: port["port"] for port in objects["Service", name]["spec"]["ports"]
        } == expected | more
    (rule,) = objects["NetworkPolicy", "cachegate"]["spec"]["ingress"]
    assert {port["port"] for port in rule["ports"]} == expected.keys()


def test_the_chart_names_the_crates_version() -> None:
    crate = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == crate["version"]


@pytest.mark.parametrize("name", ["config.schema.json", "policy.schema.json"])
def test_the_chart_has_the_gateways_schemas(name: str) -> None:
    current = (CHART / "files" / name).read_text() == (ROOT / "schemas" / name).read_text()
    assert current, "run: cp schemas/*.schema.json helm/cachegate/files/"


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
        assert "Kettle" in http_get(pod.ports["http"], "/v1/product/1", pod.token)[1]
        assert "Kettle" in run(
            "redis-cli", "-p", pod.ports["resp"], "get", "product:1", env={"REDISCLI_AUTH": pod.token}
        )
        assert http_get(pod.ports["admin"], "/")[0] == 401
        assert http_get(pod.ports["admin"], "/", pod.token)[0] == 200

        token, pod.token = pod.token, "wrong"
        with pytest.raises(grpc.RpcError) as refusal:
            pod.get("product", "1")
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

        pod.process.terminate()
        grace = deployment(objects)["spec"]["template"]["spec"]["terminationGracePeriodSeconds"]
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

"""The chart on a real control plane. There is no node, so pods are admitted but never run."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from chart import EVERYTHING, RELEASE, render
from support import TOKEN, Env, attempt, eventually, free_port, run, running

KINDS = "deployments,pods,services,secrets,configmaps,pdb,hpa,networkpolicies,servicemonitors,prometheusrules"


@dataclass
class Cluster:
    env: Env

    def helm(self, *arguments: object) -> None:
        run("helm", *arguments, env=self.env)

    def get(self, *arguments: str) -> Any:
        return json.loads(run("kubectl", "get", *arguments, "--output", "json", env=self.env))

    def create(self, manifest: object, *options: str) -> None:
        run("kubectl", "create", *options, "--filename", "-", env=self.env, stdin=json.dumps(manifest))

    def released_kinds(self) -> set[str]:
        selector = "app.kubernetes.io/instance=cachegate"
        return {found["kind"] for found in self.get(KINDS, "--selector", selector)["items"]}


def operator_definition(kind: str) -> object:
    """Makes a kind of the Prometheus Operator known, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@contextlib.contextmanager
def api_server(folder: Path) -> Iterator[Cluster]:
    etcd_port, api_port = free_port(), free_port()
    etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{free_port()}"
    key, tokens = folder / "accounts.key", folder / "tokens.csv"
    run("openssl", "genrsa", "-out", key)
    tokens.write_text(f"{TOKEN},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{api_port}", "certificate-authority": str(folder / "apiserver.crt")}
    kubeconfig = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": TOKEN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": "shop"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    env = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "cache")}

    etcd_options = [
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={etcd}",
        f"--advertise-client-urls={etcd}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    api_options = [
        f"--etcd-servers={etcd}",
        f"--secure-port={api_port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--cert-dir={folder}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=https://127.0.0.1",
    ]
    with running("etcd", *etcd_options, port=etcd_port), running("kube-apiserver", *api_options, port=api_port):
        eventually("the API is ready", lambda: attempt("kubectl", "get", "--raw", "/readyz", env=env).returncode == 0)
        yield Cluster(env)


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    with api_server(tmp_path) as cluster:
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop", "labels": labels}})
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.create(operator_definition(kind))
        controllers = [
            f"--kubeconfig={cluster.env['KUBECONFIG']}",
            "--controllers=deployment,replicaset,serviceaccount,garbagecollector",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        with running("kube-controller-manager", *controllers):
            eventually("the namespace has its account", lambda: cluster.get("serviceaccounts")["items"])
            yield cluster


def test_installs_upgrades_and_uninstalls_under_restricted_pod_security(cluster: Cluster) -> None:
    def strategy() -> Any:
        return cluster.get("deployment", "cachegate")["spec"]["strategy"]["type"]

    def admitted_pods_with_tls() -> list[Any]:
        pods = cluster.get("pods")["items"]
        return [pod for pod in pods if any(volume["name"] == "tls" for volume in pod["spec"]["volumes"])]

    cluster.helm("install", *RELEASE)
    eventually("a pod is admitted", lambda: cluster.get("pods")["items"])
    token = cluster.get("secret", "cachegate-token")["data"]

    cluster.helm("upgrade", *RELEASE, "--values", EVERYTHING)
    assert strategy() == "Recreate", "the running pod has no Redis, so no new one may start beside it"
    eventually("an upgraded pod is admitted", admitted_pods_with_tls)
    assert len(cluster.released_kinds()) == len(KINDS.split(","))

    cluster.helm("upgrade", *RELEASE, "--values", EVERYTHING, "--set", "config.l1.capacity=128MiB")
    assert strategy() == "RollingUpdate"
    cluster.helm("upgrade", *RELEASE, "--values", EVERYTHING, "--set", "config.redis.prefix=other")
    assert strategy() == "Recreate", "pods under two prefixes would miss each other's invalidations"
    assert cluster.get("secret", "cachegate-token")["data"] == token

    cluster.create(render("--values", EVERYTHING)["Pod", "cachegate-test"], "--dry-run=server")
    as_root = render("--set", "podSecurityContext.runAsUser=0")["Pod", "cachegate-test"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.create(as_root, "--dry-run=server")

    cluster.helm("uninstall", "cachegate", "--namespace", "shop")
    eventually("nothing is left", lambda: not cluster.released_kinds())

"""A real control plane. Its nodes have no kubelet, so pods are admitted and scheduled but never run."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import TOKEN, Env, attempt, eventually, free_port, run, running

KINDS = "deployments,pods,services,secrets,configmaps,pdb,hpa,networkpolicies,servicemonitors,prometheusrules"


@dataclass
class Cluster:
    env: Env
    namespace: str = "default"

    def helm(self, *arguments: object) -> None:
        run("helm", *arguments, env=self.env)

    def kubectl(self, *arguments: object, stdin: str = "") -> None:
        run("kubectl", *arguments, env=self.env, stdin=stdin)

    def get(self, *arguments: str) -> Any:
        return json.loads(run("kubectl", "get", *arguments, "--output", "json", env=self.env))

    def create(self, manifest: object, *options: str) -> None:
        self.kubectl("create", *options, "--filename", "-", stdin=json.dumps(manifest))

    def new_namespace(self, name: str) -> None:
        """Makes one at the restricted Pod Security level, and works in it from now on."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        self.kubectl("config", "set-context", "--current", "--namespace", name)
        self.namespace = name
        eventually("the namespace has its account", lambda: self.get("serviceaccounts")["items"])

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
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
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
        "--disable-admission-plugins=TaintNodesByCondition",
        "--authorization-mode=RBAC",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=https://127.0.0.1",
    ]
    with running("etcd", *etcd_options, port=etcd_port), running("kube-apiserver", *api_options, port=api_port):
        eventually("the API is ready", lambda: attempt("kubectl", "get", "--raw", "/readyz", env=env).returncode == 0)
        yield Cluster(env)


def node(name: str) -> object:
    labels = {"kubernetes.io/os": "linux", "kubernetes.io/hostname": name}
    status = {"allocatable": {"cpu": "100", "memory": "100Gi", "pods": "200"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}


@contextlib.contextmanager
def control_plane(folder: Path) -> Iterator[Cluster]:
    with api_server(folder) as cluster:
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.create(operator_definition(kind))
        for name in ("one", "two"):
            cluster.create(node(name))
        options = [f"--kubeconfig={cluster.env['KUBECONFIG']}", "--leader-elect=false", "--secure-port=0"]
        controllers = "--controllers=deployment,replicaset,serviceaccount,garbagecollector"
        with running("kube-controller-manager", *options, controllers), running("kube-scheduler", *options):
            yield cluster

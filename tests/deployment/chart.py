"""Renders the chart, and plays the kubelet's part for its pods."""

import base64
import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from support import BINARY, PORT_NAMES, ROOT, Gateway, eventually, free_port, http_get, make_shop, run, running

CHART = ROOT / "helm/cachegate"
EVERYTHING = Path(__file__).with_name("everything.yaml")
RELEASE = ("cachegate", CHART, "--namespace", "shop")
REDIS = "config.redis.url=redis://redis"

Objects = dict[tuple[str, str], Any]


def render(*options: object, values: Mapping[str, object] | None = None) -> Objects:
    """The release's objects, by kind and name."""
    text = run("helm", "template", *RELEASE, *options, "--values", "-", stdin=json.dumps(values or {}))
    return {(found["kind"], found["metadata"]["name"]): found for found in yaml.safe_load_all(text) if found}


def deployment(objects: Objects) -> Any:
    """Its name depends on the Redis prefix."""
    (found,) = (found for (kind, _), found in objects.items() if kind == "Deployment")
    return found


def secret(name: str, **data: str) -> Objects:
    return {("Secret", name): {"data": {key: base64.b64encode(text.encode()) for key, text in data.items()}}}


@dataclass
class Container:
    """A pod's container with its volumes written under a folder, and every path moved there."""

    command: list[object]
    env: dict[str, str]
    spec: Any


def lay_out(objects: Objects, pod: Any, root: Path) -> Container:
    def moved(text: str) -> str:
        return text.replace("/etc/cachegate/", f"{root}/etc/cachegate/")

    def secret_data(name: str) -> dict[str, str]:
        return {key: base64.b64decode(value).decode() for key, value in objects["Secret", name]["data"].items()}

    (container,) = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod.get("volumes", [])}
    for mount in container.get("volumeMounts", []):
        volume, folder = volumes[mount["name"]], Path(f"{root}{mount['mountPath']}")
        files = secret_data(volume["secret"]["secretName"]) if "secret" in volume else {}
        files |= objects["ConfigMap", volume["configMap"]["name"]]["data"] if "configMap" in volume else {}
        (folder / "..version").mkdir(parents=True)
        (folder / "..data").symlink_to("..version")
        for name, text in files.items():
            (folder / "..version" / name).write_text(moved(text))
            (folder / name).symlink_to(f"..data/{name}")

    env: dict[str, str] = {}
    for source in container.get("envFrom", []):
        env |= secret_data(source["secretRef"]["name"])
    for variable in container.get("env") or []:
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        value = secret_data(reference["name"])[reference["key"]] if reference else moved(variable["value"])
        env[variable["name"]] = value
    return Container([BINARY, *map(moved, container["args"])], env, container)


@contextlib.contextmanager
def gateway_pod(objects: Objects, root: Path) -> Iterator[Gateway]:
    """The Deployment's container, once it has passed each of its probes."""
    container = lay_out(objects, deployment(objects)["spec"]["template"]["spec"], root)
    ports = {port["name"]: port["containerPort"] for port in container.spec["ports"]}

    def pass_probe(name: str) -> None:
        probe = container.spec[name]["httpGet"]
        eventually(f"{name} passes", lambda: http_get(ports[probe["port"]], probe["path"])[0] == 200)

    with running(*container.command, env=container.env, port=ports["admin"]) as process:
        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            pass_probe(name)
        yield Gateway(process, ports, container.env.get("CACHEGATE_TOKEN", ""))


def free_ports() -> dict[str, object]:
    return {"ports": {name: free_port() for name in PORT_NAMES}}


def everything(folder: Path, redis_url: str, **values: object) -> Objects:
    """everything.yaml's objects on this machine's ports, with the Secrets that they refer to."""
    tracing = {"otlpEndpoint": f"http://127.0.0.1:{free_port()}"}
    return (
        render("--values", EVERYTHING, values={**free_ports(), "tracing": tracing, **values})
        | secret("shop", url=make_shop(folder))
        | secret("more", REDIS_URL=redis_url, STOREFRONT_TOKEN="the-storefront's-own-token")
    )


NO_TLS = {"existingSecret": "", "mutual": False}

"""Installs, upgrades and rollbacks on a real control plane.

With no kubelet, a deleted pod stays on its node until a test removes it, as if it were still draining.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from chart import CHART, EVERYTHING, REDIS, render
from cluster import KINDS, Cluster, control_plane
from support import eventually, run

RELEASED_CHART = Path(__file__).with_name("cachegate-0.1.0.tgz")
OTHER_PREFIX = f"{REDIS},config.redis.prefix=other"
AUTOSCALING = f"{REDIS},autoscaling.enabled=true"
NAMESPACES = (f"shop-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Cluster:
    shared_cluster.new_namespace(next(NAMESPACES))
    return shared_cluster


def deploy(cluster: Cluster, settings: str, *options: str, chart: Path = CHART) -> None:
    cluster.helm("upgrade", "--install", "cachegate", chart, "--set", settings, *options)


def sync(cluster: Cluster, settings: str) -> None:
    """Deploys as Argo CD does: renders without the cluster, applies, and prunes."""
    manifests = run("helm", "template", "cachegate", CHART, "-n", cluster.namespace, "--skip-tests", "--set", settings)
    prune = ["--prune", "--prune-allowlist=apps/v1/Deployment", "--selector=app.kubernetes.io/instance=cachegate"]
    cluster.kubectl("apply", *prune, "--filename", "-", stdin=manifests)


def the_deployment(cluster: Cluster) -> Any:
    (found,) = cluster.get("deployments")["items"]
    return found


def replicas(cluster: Cluster) -> int:
    return int(the_deployment(cluster)["spec"]["replicas"])


def pods(cluster: Cluster) -> dict[str, Any]:
    return {pod["metadata"]["name"]: pod for pod in cluster.get("pods")["items"]}


def scheduled_pods(cluster: Cluster) -> set[str]:
    """The pods' names, once the Deployment has its number and each is on a node."""

    def probe() -> set[str] | None:
        found = pods(cluster)
        done = len(found) == replicas(cluster) and all("nodeName" in pod["spec"] for pod in found.values())
        return set(found) if done else None

    return eventually("every pod is scheduled", probe)


def verdicts(cluster: Cluster, old: set[str]) -> list[Any]:
    """What the scheduler has said of the pods other than `old`, once it has judged any."""

    def probe() -> list[Any]:
        new = [pod for name, pod in pods(cluster).items() if name not in old]
        return [condition for pod in new for condition in pod["status"].get("conditions", [])]

    return eventually("the scheduler has judged a new pod", probe)


def assert_new_pods_wait(cluster: Cluster, old: set[str]) -> None:
    for verdict in verdicts(cluster, old):
        assert verdict["status"] == "False" and "anti-affinity" in verdict["message"]
    eventually("the old pods stop", lambda: all("deletionTimestamp" in pods(cluster)[name]["metadata"] for name in old))


def replace_without_overlap(cluster: Cluster, old: set[str]) -> set[str]:
    """Lets the old pods end while the new ones wait, and returns the new ones."""
    assert_new_pods_wait(cluster, old)
    cluster.kubectl("delete", "pod", "--force", *old)
    return scheduled_pods(cluster)


def assert_rolls(cluster: Cluster, old: set[str]) -> None:
    assert the_deployment(cluster)["spec"]["strategy"]["type"] == "RollingUpdate"
    assert [verdict["status"] for verdict in verdicts(cluster, old)] == ["True"]
    assert not any("deletionTimestamp" in pods(cluster)[name]["metadata"] for name in old)


def test_installs_upgrades_and_uninstalls_under_restricted_pod_security(cluster: Cluster) -> None:
    cluster.helm("install", "cachegate", CHART)
    old = scheduled_pods(cluster)
    token = cluster.get("secret", "cachegate-token")["data"]

    cluster.helm("upgrade", "cachegate", CHART, "--values", EVERYTHING)
    replace_without_overlap(cluster, old)
    assert len(cluster.released_kinds()) == len(KINDS.split(","))
    assert cluster.get("secret", "cachegate-token")["data"] == token

    here = ["--namespace", cluster.namespace]
    cluster.create(render(*here, "--values", EVERYTHING)["Pod", "cachegate-test"], "--dry-run=server")
    as_root = render(*here, "--set", "podSecurityContext.runAsUser=0")["Pod", "cachegate-test"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.create(as_root, "--dry-run=server")

    cluster.helm("uninstall", "cachegate")
    eventually("only draining pods are left", lambda: cluster.released_kinds() == {"Pod"})
    eventually("they stop", lambda: all("deletionTimestamp" in pod["metadata"] for pod in pods(cluster).values()))


@pytest.mark.parametrize(
    ("before", "after"),
    [(f"{REDIS},replicaCount=3", OTHER_PREFIX), (OTHER_PREFIX, f"{OTHER_PREFIX}2"), (REDIS, "replicaCount=1")],
)
def test_fleets_do_not_overlap_in_an_upgrade_or_its_rollback(cluster: Cluster, before: str, after: str) -> None:
    deploy(cluster, before)
    first = scheduled_pods(cluster)
    deploy(cluster, after)
    second = replace_without_overlap(cluster, first)
    cluster.helm("rollback", "cachegate")
    replace_without_overlap(cluster, second)


def test_fleets_do_not_overlap_when_rendered_without_the_cluster(cluster: Cluster) -> None:
    sync(cluster, "replicaCount=1")
    running = scheduled_pods(cluster)
    for settings in (REDIS, OTHER_PREFIX):
        sync(cluster, settings)
        running = replace_without_overlap(cluster, running)


def test_a_restart_rolls_after_redis_was_added(cluster: Cluster) -> None:
    deploy(cluster, "replicaCount=1")
    single = scheduled_pods(cluster)
    deploy(cluster, f"{REDIS},replicaCount=3")
    fleet = replace_without_overlap(cluster, single)
    cluster.kubectl("rollout", "restart", "deployment/cachegate")
    assert_rolls(cluster, fleet)


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_autoscaling_keeps_the_running_count(cluster: Cluster, server_side: str) -> None:
    deploy(cluster, f"{REDIS},replicaCount=6", f"--server-side={server_side}")
    for _ in range(2):
        deploy(cluster, AUTOSCALING)
        assert replicas(cluster) == 6

    # The autoscaler writes to the same subresource.
    cluster.kubectl("scale", "deployment/cachegate", "--replicas=8")
    for _ in range(2):
        deploy(cluster, AUTOSCALING)
        assert replicas(cluster) == 8

    deploy(cluster, f"{AUTOSCALING},config.redis.prefix=other")
    assert replicas(cluster) == 8
    assert (
        cluster.get("hpa", "cachegate")["spec"]["scaleTargetRef"]["name"] == the_deployment(cluster)["metadata"]["name"]
    )


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_a_rollback_leaves_the_count_to_the_autoscaler(cluster: Cluster, server_side: str) -> None:
    deploy(cluster, AUTOSCALING, f"--server-side={server_side}")
    for count in (4, 7):
        deploy(cluster, AUTOSCALING)
        cluster.kubectl("scale", "deployment/cachegate", f"--replicas={count}")
    cluster.helm("rollback", "cachegate")
    assert replicas(cluster) == 7


def test_turning_autoscaling_off_takes_the_count_back_by_force(cluster: Cluster) -> None:
    deploy(cluster, f"{REDIS},replicaCount=3")
    deploy(cluster, AUTOSCALING)
    cluster.kubectl("scale", "deployment/cachegate", "--replicas=4")
    with pytest.raises(AssertionError, match="conflict"):
        deploy(cluster, f"{REDIS},replicaCount=3")
    deploy(cluster, f"{REDIS},replicaCount=3", "--force-conflicts")
    assert replicas(cluster) == 3


def test_the_manuals_step_keeps_the_count_when_rendered_without_the_cluster(cluster: Cluster) -> None:
    sync(cluster, f"{REDIS},replicaCount=6")
    editor = {**cluster.env, "KUBE_EDITOR": "sed -i /replicas:/d"}
    run("kubectl", "apply", "edit-last-applied", "deployment/cachegate", env=editor)
    sync(cluster, AUTOSCALING)
    assert replicas(cluster) == 6


def test_the_released_chart_rolls_to_this_one_under_the_default_prefix(cluster: Cluster) -> None:
    deploy(cluster, f"{REDIS},replicaCount=3", chart=RELEASED_CHART)
    old = scheduled_pods(cluster)
    cluster.helm("upgrade", "cachegate", CHART, "--reuse-values")
    assert_rolls(cluster, old)


@pytest.mark.parametrize("settings", ["replicaCount=1", OTHER_PREFIX])
def test_the_released_charts_other_pods_are_replaced_without_overlap(cluster: Cluster, settings: str) -> None:
    deploy(cluster, settings, chart=RELEASED_CHART)
    old = scheduled_pods(cluster)
    with pytest.raises(AssertionError, match="with the same config.redis first"):
        deploy(cluster, REDIS)
    deploy(cluster, settings)
    new = replace_without_overlap(cluster, old)
    cluster.helm("rollback", "cachegate")
    assert_new_pods_wait(cluster, new)
    # The scheduler takes minutes to retry a pod that only another pod's rule held back, so delete the waiting ones too.
    cluster.kubectl("delete", "pod", "--force", *new, *(pods(cluster).keys() - new))
    scheduled_pods(cluster)

"""Each example client against a real gateway."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import (
    PATIENCE_SECONDS,
    PRODUCT,
    ROOT,
    Env,
    Gateway,
    attempt,
    eventually,
    free_port,
    gateway,
    redis,
    running,
)

BUILT = ROOT / "target/clients"
COMMANDS: dict[str, list[object]] = {
    "python": ["python", "client.py"],
    "node": ["node", "client.js"],
    "go": [BUILT / "go/client"],
    "java": ["java", "-cp", f"{BUILT}/java:{BUILT}/java/lib/*", "Client"],
}
BIG = str(2**53 + 1)

each_language = pytest.mark.parametrize("language", COMMANDS)


def client_env(server: Gateway) -> Env:
    return {
        "CACHEGATE_ADDR": f"127.0.0.1:{server.ports['grpc']}",
        "CACHEGATE_TOKEN": server.token,
        "PYTHONPATH": str(BUILT / "python"),
        # Debian's grpc-go ignores a retry policy without it.
        "GRPC_GO_RETRY": "on",
    }


@each_language
def test_reads_exactly_and_invalidates(language: str, tmp_path: Path) -> None:
    with gateway(tmp_path, {"product": PRODUCT}) as server:
        command, folder = [*COMMANDS[language], BIG, "2", "404"], ROOT / "examples" / language
        result = attempt(*command, env=client_env(server), cwd=folder)
        assert result.returncode == 0, result.stderr
        assert result.stdout.splitlines() == [
            f"get: {BIG} Samovar",
            f"batch: {BIG} Samovar",
            "batch: 2 Teapot",
            "batch: absent",
            f"invalidated: {BIG}",
        ]
        assert server.status()["namespaces"][0]["invalidations"] == 1

        refused = attempt(*command, env={**client_env(server), "CACHEGATE_TOKEN": "wrong"}, cwd=folder)
        assert refused.returncode != 0
        assert "UNAUTHENTICATED" in refused.stderr.upper()


@each_language
def test_retries_an_invalidation_until_redis_is_back(
    language: str, tmp_path: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    port = free_port()
    with (
        gateway(tmp_path, {"product": PRODUCT}, redis={"url": f"redis://127.0.0.1:{port}"}) as server,
        running(*COMMANDS[language], env=client_env(server), cwd=ROOT / "examples" / language) as client,
    ):
        eventually("the client retries", lambda: "retrying" in capfd.readouterr().err)
        with redis(port):
            assert client.wait(PATIENCE_SECONDS) == 0
        assert server.status()["namespaces"][0]["invalidations"] >= 1


def test_each_gives_an_invalidation_up_in_the_end(tmp_path: Path) -> None:
    with gateway(tmp_path, {"product": PRODUCT}, redis={"url": f"redis://127.0.0.1:{free_port()}"}) as server:

        def run_client(language: str) -> subprocess.CompletedProcess[str]:
            return attempt(*COMMANDS[language], env=client_env(server), cwd=ROOT / "examples" / language)

        with ThreadPoolExecutor(len(COMMANDS)) as pool:
            for result in pool.map(run_client, COMMANDS):
                assert (result.returncode, result.stderr.count("retrying")) == (1, 5), result.stderr
                assert "invalidated" not in result.stdout

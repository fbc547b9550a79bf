"""Runs each recipe of the manual after its set-up, with only the ports changed.

A block whose first line is `# NAME` is that file. In a console block, each command must print the lines below it.
"""

import re
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import BINARY, ROOT, attempt, environment, eventually, free_port, http_get, running

_, SET_UP, *RECIPES = (ROOT / "docs/recipes.md").read_text().split("\n## ")
GRPC, ADMIN, NGINX = "50051", "9464", "8081"
PORTS = [GRPC, ADMIN, NGINX, "6380", "8080"]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.splitlines()[0])
def test_recipe(recipe: str) -> None:
    ports = {usual: free_port() for usual in PORTS}
    text = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda usual: str(ports[usual[0]]), SET_UP + recipe)
    blocks = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    session = "".join(body for language, body in blocks if language == "console")
    env = {"PATH": f"{BINARY.parent}:{environment({})['PATH']}:/usr/sbin", "CACHEGATE_ADDR": f"127.0.0.1:{ports[GRPC]}"}
    assert "```console" in recipe

    with ExitStack() as stack:
        # Not pytest's own folder, which nginx's workers may not enter.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "namespaces").mkdir()
        shutil.copy(ROOT / "examples/shop.sql", folder)
        for body in (body for language, body in blocks if language != "console"):
            (folder / body.splitlines()[0].removeprefix("# ")).write_text(body)

        for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
            if command.endswith("&"):
                port = ports[NGINX if command.startswith("nginx") else ADMIN]
                server = stack.enter_context(
                    running("sh", "-c", f"exec {command[:-1]}", env=env, cwd=folder, port=port)
                )
                # Gently, or nginx would leave its workers behind.
                stack.callback(server.wait)
                stack.callback(server.terminate)
                eventually("the gateway is ready", lambda: http_get(ports[ADMIN], "/readyz")[0] == 200)
            else:
                result = attempt("sh", "-c", command, env=env, cwd=folder)
                assert (result.returncode, result.stdout.strip()) == (0, expected.strip()), (
                    f"{command}\n{result.stderr}"
                )

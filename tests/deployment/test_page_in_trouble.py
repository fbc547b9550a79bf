"""What the status page says when something is wrong, and how it is used."""

import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from playwright.sync_api import Page, Route, expect

from support import BINARY, PRODUCT, Gateway, attempt, eventually, free_port, gateway, redis

PHONE_WIDTH = 360
LONG_NAME = "a_namespace_with_a_very_long_name_" * 2


def visit(page: Page, server: Gateway) -> None:
    page.goto(f"http://127.0.0.1:{server.ports['admin']}")
    # Rates need two snapshots.
    expect(page.locator("#tiles strong").first).to_have_text(re.compile(r"\d"))


def cli(server: Gateway, *words: object) -> str:
    env = {"CACHEGATE_ADDR": f"127.0.0.1:{server.ports['grpc']}", "CACHEGATE_TOKEN": server.token}
    return attempt(BINARY, *words, env=env).stdout


def photograph(page: Page, name: str) -> None:
    """For a person to look at, if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)


@pytest.mark.parametrize(
    ("field", "mistake"),
    [
        ("query", "query: SELECT name FROM prodcut WHERE id = :key"),
        ("bloom.keys_query", f"query: {PRODUCT['query']}\nbloom: {{keys_query: SELECT id FROM prodcut}}"),
    ],
)
def test_names_a_policy_that_the_database_rejects(page: Page, tmp_path: Path, field: str, mistake: str) -> None:
    with gateway(tmp_path, {"product": PRODUCT}) as server:
        visit(page, server)
        (tmp_path / "namespaces/product.yaml").write_text(f"origin: shop\nkey: {{type: int}}\n{mistake}")
        problem = re.compile(f"product.yaml: {field}: .*no such table: prodcut")
        expect(page.locator("#problems")).to_contain_text(problem)
        expect(page.locator("#connection")).to_have_text("serving, with problems")
        assert problem.search(cli(server, "status"))
        assert "Kettle" in server.get("product", "1")[0].json


def test_says_what_the_loss_of_redis_means(page: Page, tmp_path: Path) -> None:
    port = free_port()
    with gateway(tmp_path, {"product": PRODUCT}, redis={"url": f"redis://127.0.0.1:{port}"}) as server:
        visit(page, server)
        with redis(port):
            expect(page.locator("#redis")).to_contain_text("connections")
        expect(page.locator("#problems")).to_contain_text("answers are unverified, Invalidate fails, and 0 inval")
        expect(page.locator("#redis")).to_be_empty()
        cli(server, "invalidate", "product", 1, 2, "--retry-for", "0s")
        expect(page.locator("#problems")).to_contain_text("2 invalidations wait")
        expect(page.locator("#tiles")).to_contain_text(re.compile(r"0\.\d+ failed calls/s"))
        expect(page.locator("#namespaces")).to_contain_text("INVALIDATION_UNCONFIRMED")
        photograph(page, "redis-down")


def test_says_that_the_follower_is_behind(page: Page, tmp_path: Path) -> None:
    origins = {"shop": {"url": f"sqlite:{tmp_path}/shop.db", "follow": {"max_lag": "1s"}}}
    with gateway(tmp_path, {"product": PRODUCT}, origins=origins) as server:
        visit(page, server)
        expect(page.locator("#connection")).to_have_text("live")
        with closing(sqlite3.connect(tmp_path / "shop.db")) as writer:
            writer.execute("BEGIN EXCLUSIVE")
            expect(page.locator("#problems")).to_contain_text("cached answers of product are unverified")
            expect(page.locator("#namespaces")).to_contain_text("the follower is behind")
            photograph(page, "follower-behind")
        expect(page.locator("#connection")).to_have_text("live")


def test_of_200_namespaces_on_a_phone_the_failing_one_comes_first(page: Page, tmp_path: Path) -> None:
    policies = {name: PRODUCT for name in [*(f"shop{number:03}" for number in range(199)), LONG_NAME]}
    policies["shop187"] = {**PRODUCT, "query": "SELECT id FROM product WHERE id <> :key"}
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 740})
    names = page.locator("#namespaces tbody .name")
    with gateway(tmp_path, policies) as server:
        visit(page, server)

        def first_rows(*expected: str) -> bool:
            server.get("shop150", *["1"] * 100)
            with pytest.raises(grpc.RpcError):
                server.get("shop187", "1")
            return names.all_text_contents()[: len(expected)] == list(expected)

        eventually("trouble is first", lambda: first_rows("shop187SEVERAL_ROWS", LONG_NAME))
        expect(page.locator("#problems")).to_contain_text("Calls fail in shop187: SEVERAL_ROWS")
        photograph(page, "phone")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH
        for name in (names.first, names.nth(1)):
            box = name.bounding_box()
            assert box and box["x"] + box["width"] <= PHONE_WIDTH

        page.get_by_role("button", name="Keys/s").press("Enter")
        eventually("the busiest is next", lambda: first_rows("shop187SEVERAL_ROWS", "shop150"))
        expect(page.get_by_role("button", name="Keys/s")).to_be_focused()

        page.get_by_label("Filter namespaces").focus()
        page.keyboard.press("Tab")
        page.keyboard.press("PageDown")
        eventually("the box has scrolled", lambda: page.locator("#namespaces").evaluate("box => box.scrollTop"))
        page.get_by_label("Filter namespaces").fill("SHOP04")
        expect(names).to_have_count(10)


def test_lists_keys_only_while_they_are_hot_or_big(page: Page, tmp_path: Path) -> None:
    policy = {**PRODUCT, "key": {"type": "int", "visible": True}}
    with gateway(tmp_path, {"product": policy}) as server, closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        visit(page, server)
        hot, big = page.locator("#hot-keys code"), page.locator("#big-keys tbody tr")
        eventually("the key is hot", lambda: server.get("product", *["1"] * 990, "2") and hot.count())
        expect(hot).to_have_text(["1"])
        expect(hot).to_have_count(0)

        with shop:
            shop.execute("INSERT INTO product (id, name, price) VALUES (77, hex(zeroblob(5000000)), 1)")
        cli(server, "get", "product", 77)
        expect(big).to_have_text(["77productover 3 MiB, refused"])
        cli(server, "invalidate", "product", 77)
        expect(big).to_have_count(0)


def test_invents_no_figures(page: Page, tmp_path: Path) -> None:
    with gateway(tmp_path, {"product": PRODUCT, "other": PRODUCT}) as server:
        server.get("other", *map(str, range(1000)))
        visit(page, server)
        (tmp_path / "namespaces/other.yaml").unlink()
        while "other" in page.locator("#namespaces").inner_text():
            server.get("product", "1")
        assert re.fullmatch(r"(100|9\d(\.\d)?)%", page.locator("#tiles strong").nth(1).inner_text())

        lines = page.locator("#origin-chart polyline")
        expect(lines).to_have_count(1)
        page.context.set_offline(True)
        expect(page.locator("#connection")).to_have_text("no answer, retrying")
        time.sleep(6)  # Longer than the page averages over.
        page.context.set_offline(False)
        expect(lines).to_have_count(2)

        with closing(sqlite3.connect(tmp_path / "shop.db")) as writer:
            writer.execute("BEGIN EXCLUSIVE")
            cli(server, "get", "product", 2, "--timeout", "8s")
        expect(page.locator("#tiles")).to_contain_text(re.compile(r"over 5 smedian over 5 s, mean (7\.9|8)"))


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (503, '{"message": "no healthy upstream"}', "HTTP 503 in place of the status, retrying"),
        (200, "<p>Please sign in</p>", "the reply is not from cachegate, retrying"),
    ],
)
def test_tells_a_proxys_answer_from_the_gateways(page: Page, tmp_path: Path, status: int, body: str, said: str) -> None:
    with gateway(tmp_path, {"product": PRODUCT}) as server:
        visit(page, server)
        page.route("**/status.json", lambda route: route.fulfill(status=status, body=body))
        expect(page.locator("#connection")).to_have_text(said)
        expect(page.locator("#status")).to_have_class("outdated")


def test_says_that_the_gateway_refuses_or_drains(page: Page, tmp_path: Path) -> None:
    def as_another_host(route: Route) -> None:
        route.fulfill(response=route.fetch(headers={"Host": "shop.example"}))

    with gateway(tmp_path, {"product": PRODUCT}, shutdown={"delay": "60s"}) as server:
        visit(page, server)
        page.route("**/status.json", as_another_host)
        expect(page.locator("#connection")).to_contain_text("refused (HTTP 403): the status page answers only to")
        page.unroute_all(behavior="wait")
        server.process.terminate()
        expect(page.locator("#connection")).to_have_text("draining")
    expect(page.locator("#connection")).to_have_text("stopped after draining, retrying")


def test_keeps_selected_text_and_the_chosen_namespace(page: Page, tmp_path: Path) -> None:
    with gateway(tmp_path, {"product": PRODUCT, "other": PRODUCT}) as server:
        visit(page, server)
        page.select_option("#scope", "product")
        page.reload()
        expect(page.locator("#scope")).to_have_value("product")
        expect(page.locator("#namespaces tbody .name")).to_have_text(["product"])

        keys_per_second = page.locator("#namespaces tbody td").nth(2)
        page.locator("#namespaces tbody .name").select_text()
        eventually("its row changes", lambda: server.get("product", "1") and keys_per_second.inner_text() not in "0–")
        assert page.evaluate("getSelection().toString().trim()") == "product"

        page.locator("#identity").select_text()
        selected = page.evaluate("getSelection().toString()")
        expect(page.locator("#held")).to_be_visible()
        assert page.evaluate("getSelection().toString()") == selected
        page.locator("h1").click()
        expect(page.locator("#held")).to_be_hidden()

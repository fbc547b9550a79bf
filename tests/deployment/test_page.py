"""The status page in Chromium."""

import re
from pathlib import Path

from playwright.sync_api import Locator, Page, expect

from support import PRODUCT, TOKEN, Gateway, eventually, gateway

MARKUP = "<script>document.title='ran'</script><img src=x>"
ECHO = {"origin": "shop", "query": "SELECT :key AS word, zeroblob(20000) AS filler FROM product WHERE id = 1"}
POLICIES = {
    "product": PRODUCT,
    "shown": {**ECHO, "key": {"type": "string", "visible": True}},
    "hidden": {**ECHO, "key": {"type": "string"}},
}


def load_until_shown(server: Gateway, namespace: str, keys: list[str], wanted: Locator) -> None:
    eventually(f"{wanted} shows", lambda: server.get(namespace, *keys) and wanted.count())


def test_shows_load_as_it_happens(page: Page, tmp_path: Path, redis_url: str) -> None:
    with gateway(tmp_path, POLICIES, redis={"url": redis_url}) as server:
        page.goto(f"http://localhost:{server.ports['admin']}")
        expect(page.locator("#connection")).to_have_text("live")
        expect(page.locator("#replicas tbody")).to_contain_text(f"{server.status()['replica_id']} this one")
        expect(page.locator("#origins tbody tr")).to_contain_text(["closed"])

        l1_rate = page.locator("#tier-chart .legend span", has_text=re.compile("^L1[1-9]"))
        load_until_shown(server, "product", ["1"] * 500, l1_rate)
        load_until_shown(server, "product", ["1"] * 500, page.locator("#namespaces tr", has_text="100%"))
        expect(page.locator("#latency-chart polyline").first).to_be_attached()

        page.select_option("#scope", "hidden")
        expect(page.locator("#namespaces tbody tr")).to_have_text([re.compile("^hidden")])
        expect(page.locator("#tiles strong").first).to_have_text("0")
    expect(page.locator("#connection")).to_have_text("no answer, retrying")


def test_shows_markup_as_text_and_hides_keys_by_default(page: Page, tmp_path: Path) -> None:
    with gateway(tmp_path, POLICIES) as server:
        page.goto(f"http://127.0.0.1:{server.ports['admin']}")
        server.get("hidden", "private@example.com")
        expect(page.locator("#big-keys tr", has_text="hidden").locator("code")).to_have_text(re.compile("^#[0-9a-f]+$"))
        assert "private@example.com" not in page.content()

        load_until_shown(server, "shown", [MARKUP] * 100, page.locator("#hot-keys").get_by_text(MARKUP, exact=True))
        expect(page.locator("#big-keys")).to_contain_text(MARKUP)

        (tmp_path / "namespaces/<img src=x>.yaml").write_text("origin: shop")
        expect(page.locator("#problems")).to_contain_text("<img src=x>")
        assert page.locator("main script, main img").count() == 0
        assert page.title() == "cachegate status"


def test_asks_for_an_admins_token_off_loopback(page: Page, tmp_path: Path) -> None:
    def enter(token: str) -> None:
        page.get_by_label("Admin token").fill(token)
        page.get_by_role("button").click()

    with gateway(tmp_path, POLICIES, admin_host="0.0.0.0") as server:
        page.goto(f"http://127.0.0.1:{server.ports['admin']}")
        enter("wrong")
        expect(page.locator("#refused")).to_be_visible()
        assert page.locator("#namespaces tr").count() == 0

        enter(TOKEN)
        expect(page.locator("#namespaces")).to_contain_text("product")
        expect(page.locator("#login")).to_be_hidden()
        assert TOKEN not in page.url + page.content()

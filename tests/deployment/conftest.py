import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Page, expect, sync_playwright

from support import PATIENCE_SECONDS, free_port, redis


@pytest.fixture
def redis_url() -> Iterator[str]:
    with redis(free_port()) as url:
        yield url


@pytest.fixture
def page() -> Iterator[Page]:
    """Fails the test on a script error or a breach of the page's content security policy."""
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    faults: list[str] = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"]).new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: None if "Failed to load resource" in line.text else faults.append(line.text))
        yield page
    assert faults == []

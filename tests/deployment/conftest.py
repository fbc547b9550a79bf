from collections.abc import Iterator

import pytest

from support import free_port, redis


@pytest.fixture
def redis_url() -> Iterator[str]:
    with redis(free_port()) as url:
        yield url

import pytest

from support import cloud
from support.needs import need
from support.postgres import PROGRAMS, running_postgres


@pytest.fixture(scope="session")
def postgres():
    need(PROGRAMS, "PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def either_store(request):
    """Runs a test on each store. `support.cloud` then makes its clouds on that one."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "postgresql":
            patch.setattr(cloud, "url_for", request.getfixturevalue("postgres").url_for)
        yield request.param

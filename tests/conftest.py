import os
from pathlib import Path

import pytest
from hypothesis import settings

from support.broker import Mosquitto
from support.namespace import loopback_only
from support.needs import need

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# As the agent does, and before NumPy is imported. On a busy machine, further threads spin and make
# small matrices cost ten times as much.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of other people's data, which is not part of the project."""
    beside = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("SENSEGATE_DATA", beside))
    need(folder.is_dir(), "no data folder: set SENSEGATE_DATA (see docs/development.md)")
    return folder


@pytest.fixture
def mosquitto(tmp_path):
    broker = Mosquitto(tmp_path / "mosquitto")
    broker.start()
    yield broker
    broker.stop()


@pytest.fixture
def namespace():
    """Runs the test in a network namespace that has only loopback. Name it before any server."""
    with loopback_only():
        yield


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow system tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(
            items=[one for one in items if one.get_closest_marker("slow")]
        )
        items[:] = [one for one in items if not one.get_closest_marker("slow")]

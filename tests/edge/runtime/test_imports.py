"""The agent loads no large package that it does not need, although they are installed."""

import subprocess
import sys
from importlib.util import find_spec

LARGE = {
    "pandas",
    "pyarrow",
    "torch",
    "scipy",
    "sklearn",
    "sqlalchemy",
    "matplotlib",
    "onnxruntime",
}
LIST_LOADED = """
import atexit, sys
atexit.register(lambda: print(*(name for name, module in sys.modules.items() if module)))
from sensegate_edge.cli.main import main
main()
"""


def test_the_agent_loads_no_large_package_that_it_does_not_need(tmp_path):
    assert find_spec("pandas")
    (tmp_path / "sensegate.toml").write_text(
        '[[output]]\ntype = "file"\npath = "out.jsonl"\nprivacy = "4444"\n'
    )
    (tmp_path / "in.jsonl").write_text(
        '{"topic": "hall", "payload": "{\\"co2\\": 600}", "time": 1767258000}\n'
    )
    command = [sys.executable, "-c", LIST_LOADED, "replay", "in.jsonl"]
    loaded = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert "sqlite_utils" in loaded and '"co2"' in (tmp_path / "out.jsonl").read_text()
    assert not LARGE.intersection(loaded)

"""Runs the Node.js scripts of this folder, which take commands and answer in JSON Lines."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.needs import need

MODULES = Path(os.environ.get("SENSEGATE_NODE_MODULES", Path(sys.prefix) / "node_modules"))


class NodePeer:
    """`peer.name(*arguments)` calls a function that the script serves, and gives its result."""

    def __init__(self, script, home):
        need(
            shutil.which("node") and (MODULES / "node-opcua").is_dir(),
            "needs Node.js and the npm packages that .ci/run installs",
        )
        self.process = subprocess.Popen(
            ["node", Path(__file__).with_name(script)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"PATH": os.environ["PATH"], "NODE_PATH": str(MODULES), "HOME": str(home)},
        )

    def __getattr__(self, name):
        def call(*arguments):
            print(json.dumps([name, *arguments]), file=self.process.stdin, flush=True)
            for line in self.process.stdout:
                if line.startswith("ANSWER "):  # the libraries print too
                    answer = json.loads(line.removeprefix("ANSWER "))
                    assert "error" not in answer, answer["error"]
                    return answer.get("result")
            raise AssertionError("the peer has ended")

        return call

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

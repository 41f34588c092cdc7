"""Real servers on loopback for outputs to talk to."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from support.needs import need
from support.waiting import free_port, is_listening, wait_for

fetch = build_opener(ProxyHandler({})).open


@contextmanager
def web_receiver(answer=lambda request: 200, port=0):
    """Gives a URL, and a list that grows with the requests that were answered with 200."""
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"]))
            status = answer(self)
            if status == 200:
                taken.append(self)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", taken
        finally:
            server.shutdown()


@contextmanager
def influxdb(folder):
    """Gives a URL, and a function that queries the database "site" there."""
    need(shutil.which("influxd"), "InfluxDB is not installed")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {
        "REPORTING_DISABLED": "true",
        "MONITOR_STORE_ENABLED": "false",
        "BIND_ADDRESS": f"127.0.0.1:{free_port()}",
        "HTTP_BIND_ADDRESS": f"127.0.0.1:{port}",
        **{f"{part}_DIR": str(folder / part) for part in ("META", "DATA", "DATA_WAL")},
    }
    environment = os.environ | {f"INFLUXDB_{key}": value for key, value in settings.items()}

    def query(text):
        form = urlencode({"db": "site", "q": text}).encode()
        [result] = json.load(fetch(Request(f"{url}/query", form)))["results"]
        return [
            {"name": series["name"], **dict(zip(series["columns"], row, strict=True))}
            for series in result.get("series", ())
            for row in series["values"]
        ]

    command = ["influxd", "run", "-config", os.devnull]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: is_listening(port))
            query("create database site")
            yield url, query
        finally:
            process.kill()

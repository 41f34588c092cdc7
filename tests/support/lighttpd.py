"""A device's web server, played by lighttpd."""

import shutil
import subprocess

from support.needs import need
from support.peers import Peer
from support.waiting import free_port, is_listening, wait_for

PASSWORD = 'hunter "2"'


class Lighttpd(Peer):
    """Serves the folder `www`. What is in /basic, /digest and /sha256 needs a login."""

    expected = frozenset({("co2", 612, "ppm"), ("temperature", 20.0, "degC")})

    def __init__(self, folder, more=""):
        need(shutil.which("lighttpd"), "lighttpd is not installed")
        self.folder, self.port, self._process = folder, free_port(), None
        self.origin = f"http://127.0.0.1:{self.port}"
        url = f"{self.origin}/digest/air.json"
        self.config = f"type = 'http-poll'\nurl = '{url}'\nusername = 'a'\npassword = '{PASSWORD}'"
        self.probe_arguments = url, "--username", "a", "--password", PASSWORD
        for name in ("", "basic", "digest", "sha256"):
            self.put(f"{name}/air.json", '{"co2": 612, "tempF": 68}')
        (folder / "users").write_text(f"a:{PASSWORD}\n")
        login = '"realm" => "meter", "require" => "valid-user"'
        (folder / "lighttpd.conf").write_text(f"""
            server.modules = ("mod_access", "mod_auth", "mod_authn_file", "mod_redirect")
            server.document-root = "{folder}/www"
            server.bind = "127.0.0.1"
            server.port = {self.port}
            auth.backend = "plain"
            auth.backend.plain.userfile = "{folder}/users"
            auth.require = (
                "/basic" => ("method" => "basic", {login}),
                "/digest" => ("method" => "digest", {login}),
                "/sha256" => ("method" => "digest", "algorithm" => "SHA-256", {login}),
            )
            {more}
        """)

    def put(self, path, text):
        file = self.folder / "www" / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def start(self):
        command = ["lighttpd", "-D", "-f", self.folder / "lighttpd.conf"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port), 20)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

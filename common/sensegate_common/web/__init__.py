"""What the gateway's pages and the cloud's dashboard share.

This module has the static files' folder, the security headers and the loopback checks, and loads
no library. `templating` has the Jinja2 environment, and `formatting` its filters. `charts`,
`search`, `spans` and `tables` prepare what the shared macros show.
"""

from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

STATIC_FOLDER = Path(__file__).parent / "static"
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    """Whether a host is `localhost` or a loopback IP address. No name is looked up."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_loopback_host_header(header: str) -> bool:
    """Whether an HTTP Host header names loopback. Refusing other names stops DNS rebinding."""
    try:
        return is_loopback(urlsplit(f"//{header}").hostname or "")
    except ValueError:
        return False

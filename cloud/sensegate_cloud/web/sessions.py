"""The dashboard's login sessions.

An operator's single-use login token is exchanged for a session cookie, which is a JSON Web Token
that the cloud signs. Replicas keep no session state: used tokens and logouts are looked up in the
audit log, which they share.
"""

import hashlib
import time
from typing import NamedTuple

import jwt
from sqlalchemy import Connection, select

from sensegate_cloud.server.authority import Authority
from sensegate_cloud.store.audit_log import record
from sensegate_cloud.store.database import Database
from sensegate_cloud.store.schema import audit, operators
from sensegate_cloud.web.operator_tokens import ExpiredTokenError, verify_token
from sensegate_common.errors import UserError

SESSION_SECONDS = 12 * 3600
_ALGORITHM = "HS256"


class Session(NamedTuple):
    """A logged-in operator's name, and the ID of their login's entry in the audit log."""

    operator: str
    login_id: int


class Sessions:
    """Starts, checks and ends sessions.

    Args:
        database: Holds the operators and the audit log.
        authority: The cloud's certificate authority. Every replica derives the same signing key
            for cookies from it.
    """

    def __init__(self, database: Database, authority: Authority) -> None:
        self._database = database
        self._key = authority.secret("web sessions")
        # Browsers share cookies among a host's ports, and two clouds may be on one host.
        self.cookie_name = f"sensegate-{hashlib.sha256(self._key).hexdigest()[:8]}"

    async def log_in(self, login_token: str, form_id: str | None, peer: str) -> str:
        """Use up a login token, and return the cookie's value. Raises UserError.

        Args:
            form_id: A secret of the login form that was sent. A browser that sends a form twice
                discards the first reply, so the same form gets the same session again.
        """
        try:
            token = verify_token(login_token, "login")
        except ExpiredTokenError:
            raise UserError(
                "That link has expired, or the clock of the machine that made it is wrong."
            ) from None
        if token is None:
            raise UserError("That is not a login code, or only part of one.")
        if not (name := await self._database.read(_active_operator, token.fingerprint)):
            raise UserError("That link's operator is revoked, replaced, expired or unknown here.")
        login_id = await self._database.write(_record_login, token.id, form_id, name, peer)
        expires = int(time.time()) + SESSION_SECONDS
        claims = {"sub": token.fingerprint, "jti": str(login_id), "exp": expires}
        return jwt.encode(claims, self._key, _ALGORITHM)

    async def find(self, cookie: str) -> Session | None:
        """The cookie's session, unless it has expired or ended, or its operator is not active."""
        try:
            claims = jwt.decode(cookie, self._key, [_ALGORITHM], {"require": ["sub", "jti", "exp"]})
        except (jwt.PyJWTError, UnicodeError):
            return None
        return await self._database.read(_active_session, claims["sub"], int(claims["jti"]))

    async def log_out(self, session: Session, peer: str) -> None:
        """End the session on every replica."""
        request = _logout_request(session.login_id)
        await self._database.write(_add_to_audit, session.operator, peer, "LogOut", request)

    async def accepts_metrics_token(self, text: str) -> bool:
        """Whether an active operator has signed this token for reading metrics."""
        try:
            token = verify_token(text, "metrics")
        except ExpiredTokenError:
            return False
        return bool(token and await self._database.read(_active_operator, token.fingerprint))


def _active_operator(connection: Connection, fingerprint: str) -> str | None:
    """The name of the operator with this key, unless they are revoked or expired."""
    query = select(operators.c.name).where(
        operators.c.fingerprint == fingerprint,
        operators.c.revoked.is_(None),
        operators.c.expires > time.time(),
    )
    name: str | None = connection.scalar(query)
    return name


def _record_login(
    connection: Connection, token_id: str, form_id: str | None, name: str, peer: str
) -> int:
    # This update locks the operator's row, so that two replicas cannot both accept one token.
    connection.execute(operators.update().where(operators.c.name == name).values(name=name))
    request = link = f"link: {token_id}"
    if form_id:
        request += f" form: {hashlib.sha256(form_id.encode(errors='replace')).hexdigest()[:32]}"
    uses = select(audit.c.id, audit.c.request).where(
        audit.c.action == "LogIn", audit.c.request.startswith(link, autoescape=True)
    )
    if (used := connection.execute(uses.limit(1)).first()) is None:
        return _add_to_audit(connection, name, peer, "LogIn", request)
    if not form_id or used.request != request:
        raise UserError("That link has been used. Each works once.")
    return int(used.id)


def _active_session(connection: Connection, fingerprint: str, login_id: int) -> Session | None:
    name = _active_operator(connection, fingerprint)
    logouts = select(audit.c.id).where(
        audit.c.id > login_id,
        audit.c.action == "LogOut",
        audit.c.request == _logout_request(login_id),
    )
    if name is None or connection.scalar(logouts.limit(1)) is not None:
        return None
    return Session(name, login_id)


def _logout_request(login_id: int) -> str:
    return f"login: {login_id}"


def _add_to_audit(connection: Connection, name: str, peer: str, action: str, request: str) -> int:
    entry = {"caller": f"operator:{name}", "peer": peer, "action": action, "request": request}
    return record(connection, time.time(), **entry, outcome="done")

"""The handlers for logging in and out of the dashboard, and the checks that other handlers need."""

import secrets
from collections.abc import Collection
from urllib.parse import quote, unquote

from aiohttp import web

from sensegate_cloud.web.rendering import render
from sensegate_cloud.web.sessions import SESSION_SECONDS, Session, Sessions
from sensegate_common.errors import UserError

_RETURN_SECONDS = 3600  # for how long the address that was asked for is remembered


class Authentication:
    """Sends a visitor with no session to the login page, and afterwards back to their page.

    That page's address is kept in a cookie, since a login link may be opened in another tab.

    Args:
        pages: The paths to which a login may return.
    """

    def __init__(self, sessions: Sessions, pages: Collection[str]) -> None:
        self._sessions = sessions
        self._pages = pages
        self._return_cookie = f"{sessions.cookie_name}-return"

    async def find_session(self, request: web.Request) -> Session | None:
        return await self._sessions.find(request.cookies.get(self._sessions.cookie_name, ""))

    async def require_session(self, request: web.Request) -> Session:
        """The request's session. Without one, it raises a redirect to the login page."""
        if session := await self.find_session(request):
            return session
        redirect = web.HTTPSeeOther("/login")
        if request.path in self._pages:
            address = quote(str(request.rel_url.without_query_params("format")), safe="")
            redirect.set_cookie(
                self._return_cookie, address, max_age=_RETURN_SECONDS, httponly=True, samesite="Lax"
            )
        raise redirect

    async def require_metrics_token(self, request: web.Request) -> None:
        token = request.headers.get("Authorization", "").partition(" ")[2]
        if not await self._sessions.accepts_metrics_token(token.strip()):
            raise web.HTTPUnauthorized(
                text="Send a bearer token from: sensegate dashboard --metrics-token\n",
                headers={"WWW-Authenticate": "Bearer"},
            )

    async def login_form(self, request: web.Request) -> web.Response:
        return _login_page(request, 200, None)

    async def log_in(self, request: web.Request) -> web.Response:
        try:
            form = {key: str(value) for key, value in (await request.post()).items()}
        except (ValueError, LookupError):  # not text, or in no known encoding
            form = {}
        code = form.get("code", "").rpartition("#")[2].strip()  # the user may paste the whole link
        try:
            cookie = await self._sessions.log_in(code, form.get("form_id"), request.remote or "")
        except UserError as error:
            return _login_page(request, 403, error)
        response = web.Response(status=303, headers={"Location": self._return_address(request)})
        response.set_cookie(
            self._sessions.cookie_name,
            cookie,
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=request.headers.get("Origin", "").startswith("https:"),
        )
        if self._return_cookie in request.cookies:
            response.del_cookie(self._return_cookie)
        return response

    async def log_out(self, request: web.Request) -> web.Response:
        await self._sessions.log_out(await self.require_session(request), request.remote or "")
        response = web.Response(status=303, headers={"Location": "/login"})
        response.del_cookie(self._sessions.cookie_name)
        return response

    def _return_address(self, request: web.Request) -> str:
        address = unquote(request.cookies.get(self._return_cookie, ""))
        is_a_page = address.partition("?")[0] in self._pages
        return address if is_a_page and address.isascii() and address.isprintable() else "/"


def _login_page(request: web.Request, status: int, error: UserError | None) -> web.Response:
    return render(request, "login", status, error=error, form_id=secrets.token_hex(16))

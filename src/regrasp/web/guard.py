"""What every request passes first: its Host, its Origin, its token and its size."""

import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from regrasp.web.access import Access

MOST_BODY_BYTES = 2 << 20
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::(?P<port>[0-9]{1,5}))?")
_HEADERS = {
    "content-security-policy": "default-src 'self'; media-src 'self' blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-cache",
}
_NO_TOKEN = "This review app needs your token. Open the link that `regrasp review` printed for you."


class Guard:
    """Leaves the name of a token's holder in `request.state.holder`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._answer_instead(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, with_headers)

    def _answer_instead(self, request: Request) -> Response | None:
        headers, netloc = request.headers, request.headers.get("host", "").lower()
        host = _HOST.fullmatch(netloc)
        if not host or not self._access.answers_to(host["address"] or host["name"]):
            return _refusal(request, 403, "This app does not answer to that host name. --allow-host NAME adds one.")
        is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        is_from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
        if is_from_elsewhere or headers.get("origin", f"http://{netloc}") not in (
            f"http://{netloc}",
            f"https://{netloc}",
        ):
            return _refusal(request, 403, "Requests from other sites are refused.")
        request.state.holder = None
        if self._access.tokens and (answer := self._identify(request, f"regrasp-token-{host['port'] or 0}")):
            return answer
        if "transfer-encoding" in headers:
            return _refusal(request, 411, "A request must state its length.")
        if int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return _refusal(request, 413, f"A request may hold up to {MOST_BODY_BYTES >> 20} MB.")
        return None

    def _identify(self, request: Request, cookie: str) -> Response | None:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        linked = request.query_params.get("token") if request.method == "GET" else None
        token = linked or (bearer if scheme.lower() == "bearer" else request.cookies.get(cookie, ""))
        request.state.holder = self._access.holder_of(token)
        if request.state.holder is None:
            return _refusal(request, 401, _NO_TOKEN)
        if not linked or request.url.path.startswith("/api/"):
            return None
        # The token leaves the address, so that the address can be shared.
        bare = request.url.remove_query_params("token")
        answer = RedirectResponse("/" + bare.path.lstrip("/\\") + (f"?{bare.query}" if bare.query else ""), 303)
        answer.set_cookie(cookie, token, httponly=True, samesite="lax")
        return answer


def _refusal(request: Request, status: int, message: str) -> Response:
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    if request.scope["path"].startswith("/api/"):
        return JSONResponse({"error": message}, status, headers)
    return PlainTextResponse(message, status, headers)

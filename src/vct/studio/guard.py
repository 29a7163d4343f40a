"""What a request must be to reach the studio, and what the browser may load in return."""

import asyncio
import hmac
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vct.studio import is_loopback

UPLOAD_BYTES, OTHER_BYTES = 200 * 2**20, 2**16
UPLOADS = "/api/pictures", "/api/shelf/import"
WITHOUT_PASSWORD = "/login.html", "/style.css", "/icon.svg"
COOKIE = "vct-studio"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@dataclass
class Guard:
    app: ASGIApp
    password: str | None
    secret: bytes  # makes the cookie, which so outlives a restart and says nothing of the password
    _guessing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        answer = await self._answer(Request(scope, receive))
        await (answer or self.app)(scope, receive, with_headers)

    async def _answer(self, request: Request) -> Response | None:
        """None lets the request in."""
        headers, path = request.headers, request.scope["path"]
        host, origin = headers.get("host", ""), headers.get("origin")
        if not (self.password or is_loopback(re.sub(r":\d+$", "", host).strip("[]"))):
            return _refusal(
                403, "without a password, the studio answers under a loopback name only"
            )
        if origin and origin.partition("://")[2] != host:
            return _refusal(403, "the studio answers only its own page")
        if "transfer-encoding" in headers:
            return _refusal(411, "a request states its length")
        most = UPLOAD_BYTES if path in UPLOADS else OTHER_BYTES
        if int(headers.get("content-length", 0)) > most:
            return _refusal(413, f"it is larger than the limit of {most / 2**20:g} MiB")
        if not self.password or path in WITHOUT_PASSWORD:
            return None
        if (request.method, path) == ("POST", "/login"):
            return await self._log_in(await request.body())
        if hmac.compare_digest(request.cookies.get(COOKIE, "").encode(), self._token().encode()):
            return None
        scheme, _, typed = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and await self._is_password(typed.encode("latin-1")):
            return None
        return (
            RedirectResponse("/login.html", 303) if path == "/" else _refusal(401, "log in first")
        )

    async def _log_in(self, form: bytes) -> Response:
        typed = parse_qs(form.decode(errors="replace")).get("password", [""])[0]
        if not await self._is_password(typed.encode()):
            return RedirectResponse("/login.html#wrong", 303)
        answer = RedirectResponse("/", 303)
        answer.set_cookie(COOKIE, self._token(), httponly=True, samesite="strict")
        return answer

    async def _is_password(self, typed: bytes) -> bool:
        """Guesses take turns, and a wrong one takes a second."""
        async with self._guessing:
            if hmac.compare_digest(typed, str(self.password).encode()):
                return True
            await asyncio.sleep(1)
            return False

    def _token(self) -> str:
        return hmac.digest(self.secret, str(self.password).encode(), "sha256").hex()


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)

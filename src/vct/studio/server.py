"""Starting the studio, with every one of Gradio's doors shut that it does not need."""

import hmac
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vct.errors import explained, needs_extra
from vct.studio import is_loopback
from vct.studio.shelf import Shelf
from vct.translator import Translator

UPLOAD_BYTES = 200 * 2**20

FILES = "/gradio_api/file="
ROUTES = re.compile(
    r"/(|config|login|logout|theme\.css|favicon\.ico|(assets|static|svelte)/.*|gradio_api/"
    r"(info|app_id|startup-events|queue/(join|data)|run/\w+|heartbeat/\w+|cancel|reset|upload|"
    r"upload_progress|component_server))/?"
)
POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'"


def serve(
    translator: Translator,
    shelf: Shelf,
    host: str,
    port: int | None,
    password: str | None,
    started: Callable[[str], object],
) -> None:
    """Run until interrupted. Uploads and results live in a folder that goes with the studio."""
    for name in [name for name in os.environ if name.startswith(("GRADIO_", "SPACE_"))]:
        del os.environ[name]  # they can open other addresses, tunnels and folders
    with tempfile.TemporaryDirectory(prefix="vct-studio-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        os.environ |= {"GRADIO_TEMP_DIR": str(folder), "GRADIO_ANALYTICS_ENABLED": "False"}
        with needs_extra("studio"):
            import gradio  # late, since it reads those variables
        from vct.studio.handlers import cancel_all
        from vct.studio.page import STYLE, build

        gradio.processing_utils.async_ssrf_protected_download = _refuse_download
        gradio.Image.preprocess = _path_only  # type: ignore[method-assign]

        def admits(_user: str, typed: str) -> bool:
            return hmac.compare_digest(typed.encode(), str(password).encode())

        page = build(translator, shelf, folder)
        with explained(f"cannot listen on {host}", OSError, OverflowError):
            _, address, _ = page.launch(
                server_name=f"[{host}]" if ":" in host else host,
                server_port=port,
                auth=admits if password else None,
                auth_message="Any name, and the studio's password.",
                app_kwargs={"middleware": [Middleware(Guard, folder, local=not password)]},
                max_file_size=UPLOAD_BYTES,
                state_session_capacity=100,
                css=STYLE,
                footer_links=[],
                quiet=True,
                prevent_thread_lock=True,
                **dict.fromkeys(("share", "enable_monitoring", "run_history", "ssr_mode"), False),  # type: ignore[arg-type]
            )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            started(address)
            threading.Event().wait()
        except KeyboardInterrupt:
            cancel_all()
            page.close(verbose=False)


def _path_only(self: object, payload: Any) -> str | None:
    """Gradio would decode an upload itself, and lose its profile, its alpha and our messages."""
    return payload.path if payload else None


async def _refuse_download(url: str, cache_dir: str) -> NoReturn:
    """Gradio would fetch any address that a request gives as a file."""
    import gradio

    raise gradio.Error("The studio takes uploads, not addresses.", print_exception=False)


@dataclass
class Guard:
    """What a request must be to reach Gradio, and what the browser may load in return."""

    app: ASGIApp
    folder: Path  # the only one whose files are served
    local: bool  # no password stands between other sites and the studio

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = POLICY
            await send(message)

        if scope["type"] == "lifespan" or self._admits(HTTPConnection(scope)):
            await self.app(scope, receive, with_policy)
        else:
            await PlainTextResponse("The studio does not serve this.", 403)(scope, receive, send)

    def _admits(self, request: HTTPConnection) -> bool:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if self.local and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            return False  # another site's name, pointed at this machine
        if origin and origin.partition("://")[2] != host:
            return False
        if (path := request.scope["path"]).startswith(FILES):
            return "\0" not in path and Path(
                os.path.realpath(path.removeprefix(FILES))
            ).is_relative_to(self.folder)
        return bool(ROUTES.fullmatch(path))

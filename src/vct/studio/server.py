"""Starting and stopping the studio."""

import errno
import secrets
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from vct.errors import VctError, explained
from vct.files import write_atomically
from vct.studio.desk import Desk
from vct.studio.guard import Guard
from vct.studio.routes import build

USUAL_PORTS = range(7860, 7960)


def serve(
    desk: Desk, host: str, port: int | None, password: str | None, started: Callable[[str], object]
) -> None:
    """Run until interrupted."""
    app = Guard(build(desk, bool(password)), password, _secret(desk.history.folder.parent))
    quiet = {"log_config": None, "access_log": False, "server_header": False}
    plain = {"ws": "none", "lifespan": "off", "proxy_headers": False, "http": "h11"}
    config = uvicorn.Config(app, timeout_graceful_shutdown=1, **quiet, **plain)  # type: ignore[arg-type]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        try:
            name = f"[{host}]" if ":" in host else host
            started(f"http://{name}:{listener.getsockname()[1]}")
            uvicorn.Server(config).run([listener])
        finally:
            desk.worker.close()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with explained(f"cannot listen on {host}", OSError, OverflowError):
        for tried in USUAL_PORTS if port is None else [port]:
            try:
                return socket.create_server((host, tried), family=family)
            except OSError as error:
                if port is not None or error.errno != errno.EADDRINUSE:
                    raise
    raise VctError("every usual port is taken; name one with --port")


def _secret(folder: Path) -> bytes:
    """It lies in the history's folder, which is made for its owner alone."""
    with explained(f"cannot use {folder}", OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not (file := folder / "secret").exists():
            write_atomically(file, secrets.token_bytes(32))
            file.chmod(0o600)
        return file.read_bytes()

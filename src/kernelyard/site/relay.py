"""An address at which installers, which know nothing of AWS logins, can read a bucket."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

from kernelyard.errors import KernelyardError
from kernelyard.site.stores import Store, WebServer


def is_public(store: Store) -> bool:
    with suppress(KernelyardError):
        return WebServer(store.url).read(".nojekyll") is not None
    return False


@contextmanager
def relayed(store: Store) -> Iterator[str]:
    """Serve the site on loopback, under a path that other users of this machine cannot guess."""
    top = f"/{secrets.token_hex(16)}/"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            asked = unquote(urlsplit(self.path).path)
            asked += "index.html" if asked.endswith("/") else ""
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    is_ours = asked.startswith(top) and "/../" not in asked
                    path = store.file(asked.removeprefix(top), Path(scratch)) if is_ours else None
                except KernelyardError:
                    self.send_error(502)
                    return
                if path is None:
                    self.send_error(404)
                else:
                    self._send(path, is_page=asked.endswith(".html"))

        do_HEAD = do_GET

        def _send(self, path: Path, *, is_page: bool) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html" if is_page else "application/octet-stream")
            self.send_header("Content-Length", str(path.stat().st_size))
            self.end_headers()
            if self.command == "GET":
                with path.open("rb") as file, suppress(ConnectionError):
                    shutil.copyfileobj(file, self.wfile)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{top}".rstrip("/")
        finally:
            server.shutdown()

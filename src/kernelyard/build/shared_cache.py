"""KERNELYARD_SHARED_CACHE: ccache's remote storage, for a build that has no network.

The build's side of the relay, in offline.py, passes connections to a Unix socket. This side passes
them on to the one address.
"""

import os
import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from kernelyard.build import offline
from kernelyard.errors import InputError
from kernelyard.plumbing.steps import logger

VARIABLE = "KERNELYARD_SHARED_CACHE"

_PORTS = {"http": 80, "redis": 6379}
_CONNECT_SECONDS = 3
_RETRY_SECONDS = 60
_REMEDY = "Give a folder, http://HOST/PATH or redis://HOST, and then any of ccache's |attributes."


@dataclass(frozen=True)
class SharedCache:
    url: SplitResult
    attributes: tuple[str, ...]

    @classmethod
    def from_environment(cls) -> "SharedCache | None":
        value = os.environ.get(VARIABLE, "").strip()
        if not value:
            return None
        place, *attributes = (part.strip() for part in value.split("|"))
        # A pull request's code is not trusted, and what it stored would go into releases.
        if os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request"):
            attributes.append("read-only")
        if not re.match(r"[A-Za-z][\w+]*:", place):
            place = f"file:{Path(place).expanduser().absolute()}"
        try:
            url = urlsplit(place)
            is_whole = bool(url.hostname and url.port != 0) or url.scheme not in _PORTS
        except ValueError as error:  # It would quote the address, which may hold a password.
            raise InputError(f"{VARIABLE} has no valid host and port", _REMEDY) from error
        if url.scheme not in (*_PORTS, "file", "redis+unix") or not is_whole:
            raise InputError(f"{VARIABLE} is no address that ccache takes", _REMEDY)
        if re.search(r"\s", "".join([place, *attributes])):
            raise InputError(f"{VARIABLE} has a space, at which ccache would split it", _REMEDY)
        return cls(url, tuple(attributes))

    @property
    def local_path(self) -> Path | None:
        """The folder or the socket, which a container must be given."""
        return None if self.url.scheme in _PORTS else Path(self.url.path)

    @contextmanager
    def offered(self, report: Path, *, is_cut: bool) -> Iterator[None]:
        """Configure the ccache of the build whose network files are in `report`."""
        if self.local_path or not is_cut:
            (report / offline.CCACHE_SETTINGS).write_text(self._settings(self.url))
            yield
            return
        login, at, host = self.url.netloc.rpartition("@")
        relayed = self.url._replace(netloc=f"{login}{at}127.0.0.1:{offline.RELAY_PORT}")
        # A web server may choose its site by this header.
        more = [f"header=Host={host}"] if self.url.scheme == "http" else []
        (report / offline.CCACHE_TEMPLATE).write_text(self._settings(relayed, *more))
        address = str(self.url.hostname), self.url.port or _PORTS[self.url.scheme]
        with _relay(report, address):
            yield

    def _settings(self, url: SplitResult, *more: str) -> str:
        storage = "|".join([url.geturl(), *self.attributes, *more]).replace("$", "$$")
        # `reshare` also stores what this machine's own cache already had.
        return f"remote_storage = {storage}\nreshare = true\n"


@contextmanager
def _relay(report: Path, address: tuple[str, int]) -> Iterator[None]:
    down_since: list[float] = []

    class ToServer(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            if down_since and time.monotonic() - down_since[-1] < _RETRY_SECONDS:
                return
            try:
                server = socket.create_connection(address, _CONNECT_SECONDS)
            except OSError as error:
                if not down_since:
                    logger.info("Building without the shared cache at %s:%d: %s", *address, error)
                down_since.append(time.monotonic())
                return
            server.settimeout(None)
            offline.join_sockets(self.request, server)

    (report / offline.RELAY_SOCKET).unlink(missing_ok=True)
    with offline.short_path(report, offline.RELAY_SOCKET) as path:
        relay = socketserver.ThreadingUnixStreamServer(path, ToServer)
    relay.daemon_threads = True
    with relay:
        threading.Thread(target=relay.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            relay.shutdown()

"""A web server on loopback."""

import socket
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def serve(folder, login=None, asked=None, status=None):
    """Serve a folder, and yield its URL. The list `asked` gets the path of each request.

    With a `status`, that is the answer to every one.
    """

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if asked is not None:
                asked.append(self.path)
            expected = login and f"Basic {b64encode(login.encode()).decode()}"
            if status:
                self.send_error(status)
            elif login and self.headers["Authorization"] != expected:
                self.send_error(401)
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def dead_url():
    """A loopback URL whose port is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"

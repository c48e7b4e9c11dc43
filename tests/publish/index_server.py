"""pypiserver on a free loopback port: index_server.py PACKAGES HTPASSWD [MISHAP].

`dies` ends the process in the middle of the second upload. `quotes` refuses uploads with a
message that repeats the login. `private` asks for the login to read, too.
"""

import base64
import itertools
import os
import sys
from wsgiref.simple_server import make_server

import pypiserver

packages, passwords, *mishap = sys.argv[1:]
app = pypiserver.app(
    roots=[packages],
    password_file=passwords,
    authenticate=["update", "list", "download"] if mishap == ["private"] else ["update"],
    disable_fallback=True,
    backend_arg="simple-dir",
)
uploads = itertools.count(1)


def serve(environ, start_response):
    if environ["REQUEST_METHOD"] == "POST":
        length = int(environ["CONTENT_LENGTH"])
        if mishap == ["dies"] and next(uploads) == 2:
            environ["wsgi.input"].read(length // 2)
            os._exit(1)
        if mishap == ["quotes"]:
            environ["wsgi.input"].read(length)
            login = environ["HTTP_AUTHORIZATION"].split()[1]
            start_response(f"400 Not for {login}, {base64.b64decode(login).decode()}", [])
            return []
    return app(environ, start_response)


with make_server("127.0.0.1", 0, serve) as server:
    print(server.server_port, flush=True)
    server.serve_forever()

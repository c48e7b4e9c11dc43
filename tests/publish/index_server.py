"""pypiserver on a free loopback port: index_server.py PACKAGES HTPASSWD [MISHAP].

`dies` ends the process in the middle of the second upload. `quotes` refuses uploads with a
message that repeats the login. `private` asks for the login to read, too. `closes` is like
PyPI with every release over 14 days old. The others answer as a sign-in proxy or a bad link would.
"""

import base64
import hashlib
import itertools
import json
import os
import sys
from pathlib import Path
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


SIGN_IN = b'<html><body><form><input type="password"></form><a href="/help">Help</a></body></html>'


def old_files(project):
    return [
        {
            "filename": path.name,
            "url": f"/packages/{path.name}",
            "hashes": {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()},
            "upload-time": "2020-01-01T00:00:00.000000Z",
        }
        for path in Path(packages).glob(f"{project.replace('-', '_')}-*")
    ]


def serve(environ, start_response):
    def answer(content, kind="text/html", status="200 OK", more=()):
        start_response(status, [("Content-Type", kind), *more])
        return [content]

    path, is_upload = environ["PATH_INFO"], environ["REQUEST_METHOD"] == "POST"
    if path.startswith("/simple/kernelyard"):
        if mishap == ["signs-in-to-list"]:
            return answer(SIGN_IN)
        if mishap == ["redirects-to-sign-in"]:
            return answer(b"", status="302 Found", more=[("Location", f"/login?next={path}")])
        if mishap == ["cuts-listings"]:
            return answer(b"<html><body><a hre")
        if mishap == ["closes"]:
            page = {"meta": {"api-version": "1.1"}, "files": old_files(path.split("/")[2])}
            page["name"] = path.split("/")[2]
            return answer(json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json")
    if is_upload and mishap == ["signs-in-to-upload"]:
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        return answer(SIGN_IN)
    environ["PATH_INFO"] = path.removesuffix("legacy/")
    if is_upload:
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

"""A source is what its key says, and an index's failure is reported as one."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from kernelyard.errors import InputError, KernelyardError
from kernelyard.fetch import index
from kernelyard.fetch.source import fetch_source, source_key
from kernelyard.plumbing import files
from kernelyard.plumbing.cache import Cache
from kernelyard.plumbing.steps import step
from tests.support.commands import run


def fetched(tiny, tmp_path):
    return fetch_source(Cache(tmp_path / "cache"), tiny.library, tiny.library.recipe.source)


def test_an_edit_to_the_fetched_tree_is_set_aside(tiny, tmp_path):
    tree = fetched(tiny, tmp_path)
    (tree / "tiny.c").write_text("edited")
    assert files.read_tree(fetched(tiny, tmp_path)) == files.read_tree(tiny.root / "upstream")
    assert [path.read_text() for path in tmp_path.glob("cache/changed/*/tiny.c")] == ["edited"]


def test_an_edit_under_a_linked_folder_is_seen(tiny, tmp_path):
    files.write(tmp_path / "shared/a.h", b"1")
    (tiny.root / "upstream/shared").symlink_to(tmp_path / "shared")
    before = source_key(tiny.library, tiny.library.recipe.source)
    files.write(tmp_path / "shared/a.h", b"2")
    assert source_key(tiny.library, tiny.library.recipe.source) != before
    assert (fetched(tiny, tmp_path) / "shared/a.h").read_text() == "2"
    (tmp_path / "shared/loop").symlink_to(tmp_path / "shared")
    with pytest.raises(InputError, match="links to a folder that holds it"):
        fetched(tiny, tmp_path)


@pytest.mark.parametrize("repository", ["upstream", ".", None])
def test_what_git_ignores_is_left_out(tiny, tmp_path, repository):
    ignored = {".gitignore": b".env\n*.o\n", ".env": b"secret", "sub/.env": b"secret", "a.o": b""}
    files.write_tree(tiny.root / "upstream", ignored)
    if repository:
        run("git", "init", tiny.root / repository)
    extra = files.read_tree(fetched(tiny, tmp_path)).keys() & ignored
    assert extra == ({".gitignore"} if repository else {".gitignore", "a.o"})


@pytest.mark.parametrize(
    ("status", "kind", "body", "said"),
    [
        (429, "text/html", b"", "answered HTTP 429"),
        (500, "text/html", b"", "answered HTTP 500"),
        (200, "text/html", b"<html><body><a href=", "cut short"),
        (200, "application/vnd.pypi.simple.v1+json", b'{"files": [{"fi', "cut short"),
    ],
)
def test_an_index_that_fails_is_asked_again_and_then_quoted(monkeypatch, status, kind, body, said):
    listing = {"files": [{"filename": "a-1.tar.gz", "url": "a-1.tar.gz", "hashes": {}}]}
    good = (200, "application/vnd.pypi.simple.v1+json", json.dumps(listing).encode())
    answers = [(status, kind, body)] * 4 + [good]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            code, content_type, content = answers.pop(0)
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(content)

    monkeypatch.setattr(index, "PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/simple/"]
        try:
            with pytest.raises(KernelyardError, match=said):
                index.matches("a==1", urls)
            assert [each.version for each in index.matches("a==1", urls)] == ["1"]
        finally:
            server.shutdown()


NO_HOME = """
import pwd, sys
from kernelyard.cli import main

def unknown(uid):
    raise KeyError(uid)

pwd.getpwuid = unknown
sys.exit(main())
"""


def test_a_user_with_no_home_is_told_where_to_put_the_cache(tiny, tmp_path):
    command = (sys.executable, "-c", NO_HOME, "lock", "tiny")
    env = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "KERNELYARD_CACHE"))
    said = run(*command, cwd=tiny.root, env=env, code=2).stderr
    assert "Set HOME, or KERNELYARD_CACHE" in said
    assert "Traceback" not in said
    env["KERNELYARD_CACHE"] = Cache.default().root
    run(*command, "--upgrade", cwd=tiny.root, env=env)


@pytest.mark.parametrize("runner", [(), ("-m", "pytest")])
def test_a_failed_steps_excerpt_holds_the_exception(tmp_path, runner):
    (tmp_path / "test_a.py").write_text("import ctypes\ndef test(): ctypes.CDLL('libnone.so.1')\n")
    if not runner:
        (tmp_path / "test_a.py").write_text("import ctypes\nctypes.CDLL('libnone.so.1')\n")
    with (
        pytest.raises(KernelyardError, match=r"libnone\.so\.1: cannot open"),
        step(Cache(tmp_path), "Test") as current,
    ):
        current.run([sys.executable, *runner, "test_a.py"], cwd=tmp_path, remedy="")

"""A company's mirror on loopback, with a login and a certificate of its own."""

import base64
import shutil
import ssl
import sys
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from kernelyard.plumbing.files import sha256_file
from tests.support.channel import write_channel
from tests.support.commands import program, run
from tests.support.index import make_archive, only_index, write_index

PASSWORD, TYPED = "s3cr@t", "s3cr%40t"
# Each takes a fresh process, since certificates and settings are read once in one.
EXIT = "import atexit, time; atexit.register(time.sleep, 0.2)  # For rattler's threads."
SOURCE = """
import sys
from kernelyard.fetch import index
from kernelyard.fetch.download import download
from kernelyard.plumbing.cache import Cache
download(Cache.default(), sys.argv[1], lambda: index.locate("tiny", "1.0", sys.argv[1]))
"""
TOOLCHAIN = """
from kernelyard.plumbing.cache import Cache
from kernelyard.toolchain.install import environment, install
from kernelyard.model.toolchain import Pin
from kernelyard.toolchain.solve import solve
cache = Cache.default()
(found,) = solve(cache, "linux-64", ["only-on-the-mirror"])
environment(cache, "it", "linux-64", [Pin(f"linux-64/{found.file_name}", found.sha256.hex())])
install(Cache(cache.root / "other"), [found], "linux-64", cache.root / "unpinned")
"""


class Guarded(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        wanted = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
        return (
            super().send_head() if self.headers["Authorization"] == wanted else self.send_error(401)
        )


@contextmanager
def serve_guarded(folder):
    """Yield the host and port. Its authority's certificate is `folder/ca.pem`."""
    make = (program("openssl"), "req", "-x509", "-newkey", "ec", "-nodes", "-days", "2")
    make += ("-pkeyopt", "ec_paramgen_curve:prime256v1")
    usage = ("-addext", "keyUsage=keyCertSign")
    run(*make, "-subj", "/CN=company", *usage, "-keyout", "ca.key", "-out", "ca.pem", cwd=folder)
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    named = ("-subj", "/CN=mirror", "-addext", "subjectAltName=IP:127.0.0.1")
    run(*make, *signed, *named, "-keyout", "own.key", "-out", "own.pem", cwd=folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "own.pem", folder / "own.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Guarded, directory=folder)) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    (folder / "upstream").mkdir()
    sdist = make_archive(folder, "tiny-1.0", folder / "upstream")
    write_index(folder)
    write_channel(folder / "remote", "linux-64", "only-on-the-mirror 1")
    shutil.copytree(folder / "remote", folder / "conda-forge")
    write_channel(folder / "ours", "linux-64", "something-else 1")
    with serve_guarded(folder) as host:
        facts = {"host": host, "url": f"https://ada:{TYPED}@{host}", "ca": folder / "ca.pem"}
        yield facts | {"sha256": sha256_file(sdist)}


def attempt(mirror, home, code, settings, expected=0):
    """A setting is a variable or, if its name starts with a dot, a file in the home folder."""
    env = only_index(f"https://{mirror['host']}/simple")
    env |= dict.fromkeys(["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "UV_DEFAULT_INDEX"])
    env |= {"HOME": home, "KERNELYARD_CACHE": home / "cache", "KERNELYARD_CONDA_CHANNEL": None}
    for name, value in settings.items():
        if name.startswith("."):
            (home / name).write_text(value.format(**mirror))
            (home / name).chmod(0o600)
        else:
            env[name] = value and value.format(home=home, **mirror)
    return run(sys.executable, "-c", EXIT + code, mirror["sha256"], env=env, code=expected).stderr


NETRC = f"machine 127.0.0.1 login ada password {PASSWORD}"


@pytest.mark.parametrize(
    "settings",
    [
        {"PIP_INDEX_URL": "{url}/simple", "PIP_CERT": "{ca}"},
        {".netrc": NETRC, "REQUESTS_CA_BUNDLE": "{ca}"},
        {"PIP_INDEX_URL": "{url}/simple", "PIP_TRUSTED_HOST": "{host}"},
        {
            "PIP_INDEX_URL": None,
            "PIP_CONFIG_FILE": "{home}/.pip.conf",
            ".pip.conf": "[global]\nindex-url = {url}/simple\ncert = {ca}",
        },
    ],
)
def test_a_source_comes_through_pips_settings(mirror, tmp_path, settings):
    attempt(mirror, tmp_path, SOURCE, settings)
    assert (tmp_path / "cache/downloads" / mirror["sha256"]).is_dir()


@pytest.mark.parametrize(
    "settings",
    [
        {".condarc": "channel_alias: https://{host}\nssl_verify: {ca}", ".netrc": NETRC},
        {".condarc": "channels:\n- ${{MIRROR}}/remote\nssl_verify: false", "MIRROR": "{url}"},
        {".condarc": "channels: ['{url}/ours', '{url}/remote']", "REQUESTS_CA_BUNDLE": "{ca}"},
        {".condarc": "default_channels: ['{url}/remote']", "CONDA_SSL_VERIFY": "{ca}"},
    ],
)
def test_a_toolchain_comes_through_condas_settings(mirror, tmp_path, settings):
    attempt(mirror, tmp_path, TOOLCHAIN, settings)
    assert len(list(tmp_path.glob("cache/**/conda-meta/only-on-the-mirror-*"))) == 2


@pytest.mark.parametrize(
    ("code", "settings", "cause"),
    [
        (SOURCE, {"PIP_INDEX_URL": "{url}/simple"}, "certificate"),
        (SOURCE, {"PIP_CERT": "{home}/absent.pem"}, "cannot use the certificates in"),
        (TOOLCHAIN, {".condarc": "channels: ['{url}/remote']"}, "cannot read the conda channel"),
        (TOOLCHAIN, {".condarc": "channels: 3"}, "is not as conda takes it"),
    ],
    ids=["pip's authority", "no such file", "conda's authority", "a wrong setting"],
)
def test_a_mirror_that_is_not_trusted_is_refused(mirror, tmp_path, code, settings, cause):
    error = attempt(mirror, tmp_path, code, settings, expected=1).rpartition("kernelyard.errors.")[
        2
    ]
    assert cause in error
    assert TYPED not in error

"""HTTP clients with the logins, certificates and proxies that pip and conda have."""

import os
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from kernelyard.errors import InputError
from kernelyard.fetch import conda_settings, pip_settings

if TYPE_CHECKING:
    import rattler
    from unearth.fetchers import PyPIClient

_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def http_client(
    urls: Sequence[str], seconds: int = 120, trusted: Sequence[str] = ()
) -> "PyPIClient":
    """For these addresses. Their logins are theirs, those of pip's indexes, or `.netrc`'s."""
    from unearth.auth import MultiDomainBasicAuth
    from unearth.fetchers import PyPIClient

    if all(url.startswith("file:") for url in urls):
        return PyPIClient(verify=False)  # Loading certificates takes longer than the reading.
    conda, context = conda_settings.settings(), ssl.create_default_context()
    if _host(urls[0]) in map(_host, conda_settings.channel_urls()):
        trusted = trusted if conda.ssl_verify else urls
        identity = conda.client_ssl_cert, conda.client_ssl_cert_key
        proxy = conda.proxy_servers.get(urlsplit(urls[0]).scheme)
        logins = [*urls, *pip_settings.index_urls()]
    else:
        identity, proxy = (pip_settings.setting("client-cert"), None), pip_settings.setting("proxy")
        logins = [*pip_settings.index_urls(), *urls]
    try:
        for path in _authorities(conda):
            context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))
        if identity[0]:
            path = Path(identity[0]).expanduser()
            context.load_cert_chain(path, identity[1] and Path(identity[1]).expanduser())
    except OSError as error:
        raise _unusable(path, error) from error
    client = PyPIClient(
        verify=context,
        trusted_hosts=[*pip_settings.setting("trusted-host").split(), *map(_host, trusted)],
        proxy=proxy or None,
        timeout=seconds,
        follow_redirects=True,
    )
    # Asking for a login would fail where nobody can answer.
    with_login = [url for url in logins if urlsplit(url).username]
    client.auth = MultiDomainBasicAuth(prompting=False, index_urls=with_login)
    return client


def conda_client() -> "rattler.Client":
    """For rattler, which finds a login in the channel's address or in `.netrc` by itself."""
    import rattler

    conda, config = conda_settings.settings(), rattler.Config()
    config.set("tls-root-certs", "system")
    config.set("tls-no-verify", str(not conda.ssl_verify).lower())
    for scheme in ("http", "https"):
        if proxy := conda.proxy_servers.get(scheme):
            config.set(f"proxy-config.{scheme}", proxy)
    with _trusting(_authorities(conda)):
        return rattler.Client.from_config(config)


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _authorities(conda: conda_settings.CondaSettings) -> list[Path]:
    """A company's certificate may have been given to either tool, and a site serves both."""
    named = [pip_settings.setting("cert"), *map(os.environ.get, _BUNDLES), conda.ssl_verify]
    paths = (each for each in named if isinstance(each, str) and each not in ("", "truststore"))
    return [Path(each).expanduser() for each in dict.fromkeys(paths)]


@contextmanager
def _trusting(authorities: list[Path]) -> Iterator[None]:
    """rattler takes certificates only from this variable, which it reads as a client is made."""
    before = os.environ.get("SSL_CERT_FILE")
    bundle: list[bytes] = []
    if not authorities:
        yield
        return
    for path in [*authorities, *map(Path, filter(None, [ssl.get_default_verify_paths().cafile]))]:
        try:
            bundle += map(Path.read_bytes, path.glob("*.[0-9]") if path.is_dir() else [path])
        except OSError as error:
            raise _unusable(path, error) from error
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "bundle.pem").write_bytes(b"\n".join(bundle))
        os.environ["SSL_CERT_FILE"] = str(Path(folder, "bundle.pem"))
        try:
            yield
        finally:
            del os.environ["SSL_CERT_FILE"]
            os.environ.update({"SSL_CERT_FILE": before} if before else {})


def _unusable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"cannot use the certificates in {path}: {error.strerror}",
        "Correct pip's `cert`, conda's `ssl_verify` or REQUESTS_CA_BUNDLE, whichever names it.",
    )

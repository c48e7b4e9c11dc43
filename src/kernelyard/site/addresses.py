"""From what a user calls a site to the store that holds it."""

import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from kernelyard.errors import InputError
from kernelyard.plumbing.secrets import with_quoted_password
from kernelyard.site.stores import SiteFolder, Store, WebServer

# One letter before the colon is a drive on Windows. A mistyped `s3:/bucket` is no folder either.
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+):/", re.I)
_FORMS = "Name a folder, an http or https address, or s3://BUCKET/PREFIX."


def open_store(address: str) -> Store:
    if not address.strip():
        raise InputError("the site's name is empty", _FORMS)
    if (found := _SCHEME.match(address.strip())) is None:
        return SiteFolder(Path(address).absolute())
    scheme, url = found[1].lower(), with_quoted_password(address.strip())
    url = url.removesuffix("index.html").rstrip("/")
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{address} is not a URL: {error}", _FORMS) from error
    if scheme == "file":
        return SiteFolder(Path(url2pathname(parts.path)))
    if scheme in ("http", "https") and parts.hostname:
        return WebServer(url)
    if scheme == "s3" and parts.hostname and not parts.username:
        return _bucket(parts.netloc, parts.path.strip("/"))
    raise InputError(f"{address} is no kind of site that kernelyard knows", _FORMS)


def _bucket(name: str, prefix: str) -> Store:
    try:
        from kernelyard.site.bucket import Bucket
    except ModuleNotFoundError as error:
        raise InputError(
            "a site in a bucket needs boto3, which is not installed",
            "Install kernelyard with its `s3` extra, or run `pip install boto3` beside it.",
        ) from error
    return Bucket(name, prefix)

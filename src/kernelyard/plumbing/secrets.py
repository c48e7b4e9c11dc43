"""Keeping logins and tokens out of all that is printed, logged or published."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote, urlsplit

MASK = "***"
UNWRAPPED = {"COLUMNS": "100000"}
"""For a command whose output is masked: a secret that is wrapped over two lines would be missed."""

# People paste a password as it is, so after the colon it may hold anything, a slash included.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:]*:\S{0,500}|[^/\s]+)@")
_QUERY = re.compile(r"(://[^\s?]{1,2000}\?)[^\s#\"'<>]*[^\s#\"'<>:,.;)]")
# conda's tokens are a part of the path.
_PATH_TOKEN = re.compile(r"(?<=/t/)[\w-]{16,}(?=/)")
_SECRET_NAME = re.compile(r"(?i)(\w+_)?(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE)_?KEY)")
# A shorter value is as likely a switch, such as `false`, and masking it would garble the text.
_SHORTEST = 8
_SECRET_FILE = re.compile(
    r"(^|/)(\.env(rc|\..*)?|\.(pypi|net|npm|conda|mamba)rc|\.git-credentials|\.(ssh|aws)/.*)$"
)


def masked_urls(text: str) -> str:
    """`text` with the logins, queries and tokens of its URLs masked."""
    text = _LOGIN.sub(f"{MASK}@", text)
    return _PATH_TOKEN.sub(MASK, _QUERY.sub(rf"\1{MASK}", text))


def redact(text: str, secrets: Iterable[str] | None = None) -> str:
    """`text` without the secrets of URLs, and without `secrets`: by default, the environment's."""
    if secrets is None:
        secrets = in_variables(os.environ)
    text = masked_urls(text)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def in_variables(variables: Mapping[str, str]) -> list[str]:
    """The values of the variables that are named like secrets."""
    return [
        value
        for name, value in variables.items()
        if _SECRET_NAME.fullmatch(name) and len(value) >= _SHORTEST
    ]


def in_url(url: str) -> list[str]:
    """The password or token of the URL's login, as it is written and as a server gets it."""
    parts = urlsplit(url)
    secret = parts.password or parts.username
    return [secret, unquote(secret)] if secret else []


def without_login(url: str) -> str:
    return _LOGIN.sub("", url)


def public_url(url: str) -> str:
    """An index's address for other people, who have logins and tokens of their own."""
    return _PATH_TOKEN.sub(MASK, without_login(url).partition("?")[0])


def with_quoted_password(url: str) -> str:
    """A `/`, `?` or `#` in a pasted password would end the host's name, unless it is escaped."""
    found = re.fullmatch(r"(\w+://[^/:@]*:)(?!\d+(?:/|$))(.*)(@[^@]*)", url)
    return found[1] + quote(found[2], safe="%") + found[3] if found else url


def is_secret_file(name: str) -> bool:
    """Whether a relative path is one of those in which people keep their logins."""
    return bool(_SECRET_FILE.search(name))

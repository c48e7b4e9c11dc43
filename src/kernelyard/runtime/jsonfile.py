"""Reading a JSON file without `json`, whose import takes longer than all the rest of `load()`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Defaults:
    """The settings that `json.JSONDecoder` gives its scanner."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_float, parse_int, parse_constant = float, int, float


def read_json(path: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        raw = file.read()
    try:
        # The C half of `json`. It is no public API, so whatever it does not settle is left to that.
        text = raw.decode().strip(" \t\r\n")
        content, end = __import__("_json").make_scanner(_Defaults)(text, 0)
        if end == len(text):
            return dict(content.items())
    except Exception:
        pass
    import json

    parsed: dict[str, Any] = json.loads(raw)
    return parsed

"""Writing values into TOML, conda's templated YAML and CMake so that they stay values."""

import json
import re
from collections.abc import Iterator, Mapping

import tomlkit

NOTICE = "# Written by `kernelyard render` from package.toml. Edit that instead.\n"


class Jinja(str):
    """A template expression of ours, to be written as it is."""


def toml(document: Mapping[str, object]) -> bytes:
    return (NOTICE + tomlkit.dumps(_pruned(document))).encode()


def conda_yaml(document: Mapping[str, object], opening: str = "{{") -> bytes:
    """Block style only: conda-build takes a line that ends in `[...]` for a selector.

    `opening` is what starts an expression.
    """
    return (NOTICE + "".join(_yaml_lines(_pruned(document), "", opening))).encode()


def cmake_string(value: object) -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    return '"' + re.sub(r'([\\"$@])', r"\\\1", str(value)).replace("\n", "\\n") + '"'


def _pruned(document: Mapping[str, object]) -> dict[str, object]:
    inner = {k: _pruned(v) if isinstance(v, Mapping) else v for k, v in document.items()}
    return {key: value for key, value in inner.items() if value not in (None, [], {})}


def _yaml_lines(document: Mapping[str, object], indent: str, opening: str) -> Iterator[str]:
    for key, value in document.items():
        if isinstance(value, Mapping):
            yield f"{indent}{key}:\n"
            yield from _yaml_lines(value, indent + "  ", opening)
        elif isinstance(value, list):
            yield f"{indent}{key}:\n"
            yield from (f"{indent}  - {_yaml_scalar(each, opening)}\n" for each in value)
        else:
            yield f"{indent}{key}: {_yaml_scalar(value, opening)}\n"


def _yaml_scalar(value: object, opening: str) -> str:
    if isinstance(value, Jinja):
        return value.replace("{{", opening)
    if isinstance(value, str) and opening != "{{":
        # rattler-build reads the YAML first, so only an expression can give it a brace.
        value = re.sub(r"\{(?=[{%#])", lambda _: f"{opening} '{{' }}}}", value)
    quoted = json.dumps(value, ensure_ascii=False)
    # Escapes hide these from conda-build's Jinja and selectors, which read the text before YAML.
    return re.sub(r"[{\[#\x80-\x9f\u2028\u2029]", lambda c: f"\\u{ord(c[0]):04x}", quoted)

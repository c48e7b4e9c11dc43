"""The reference of `package.toml`'s keys, from its schema."""

import json
from collections.abc import Iterator
from typing import Any

from kernelyard.manual.schema import schema
from kernelyard.plumbing.markdown import table

Node = dict[str, Any]


def key_reference() -> str:
    root = schema()
    return "\n".join(_sections(root, root["$defs"], [], {}))


def _sections(node: Node, models: Node, path: list[str], seen: dict[str, str]) -> Iterator[str]:
    """A table for `node`, then one for each table in it. `seen` says where a key is described."""
    heading = f"`[{'.'.join(path)}]`" if path else "The top level"
    rows, inner, elsewhere = [], [], set()
    for key, value in node["properties"].items():
        entry, identity = _entry(value), json.dumps([key, value])
        if identity in seen:
            elsewhere.add(seen[identity])
            continue
        seen[identity] = heading
        default = "required" if key in node.get("required", ()) else _default(value)
        rows.append((f"`{key}`", _kind(value), default, value.get("description", "")))
        if reference := value.get("items", entry or value).get("$ref"):
            inner.append((reference, [*path, key, *(["NAME"] if entry else [])]))
    notes = [node["description"]] if "description" in node else []
    notes += [f"It also takes the keys of {other}." for other in sorted(elsewhere)]
    body = [table(("Key", "Type", "Default", "Meaning"), rows)] if rows else []
    yield "\n".join([f"### {heading}\n", *(f"{note}\n" for note in notes), *body])
    for reference, below in inner:
        yield from _sections(models[reference.rpartition("/")[2]], models, below, seen)


def _entry(node: Node) -> Node | None:
    """What the values are, in a table whose keys the packager chooses."""
    candidates = [*node.get("patternProperties", {}).values(), node.get("additionalProperties")]
    return next((each for each in candidates if isinstance(each, dict)), None)


def _kind(node: Node) -> str:
    if "const" in node or "enum" in node:
        return ", ".join(f"`{each}`" for each in node.get("enum") or [node["const"]])
    if "anyOf" in node:
        return " or ".join(map(_kind, node["anyOf"]))
    if "items" in node:
        return "list of tables" if "$ref" in node["items"] else f"list of {_kind(node['items'])}"
    if entry := _entry(node):
        return "a table for each NAME" if "$ref" in entry else f"table of {_kind(entry)}"
    return str(node.get("type", "table"))


def _default(node: Node) -> str:
    return "" if node.get("default") in (None, [], {}) else f"`{json.dumps(node['default'])}`"

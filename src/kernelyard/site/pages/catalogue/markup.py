"""Writing HTML so that text stays text."""

from html import escape


class Html(str):
    """Markup of ours, to be written as it is."""


def tag(name: str, /, *children: str | None, **attributes: str) -> Html:
    """An element. In an attribute's name `_` stands for `-`, and a trailing one is dropped."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
    )
    inner = "".join(each if isinstance(each, Html) else escape(each) for each in children if each)
    return Html(f"<{name}{written}>{inner}</{name}>")


def with_code(text: str) -> list[str]:
    """Our own sentence, with what stands between backticks as code."""
    return [tag("code", part) if index % 2 else part for index, part in enumerate(text.split("`"))]

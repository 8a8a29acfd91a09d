"""Building HTML so that every string is text. Only `tag` makes markup."""

import html
import re
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

# Control characters are not allowed in HTML, and those for direction would reorder the text around them.
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_VOID = ("meta", "input")


class Markup(NamedTuple):
    source: str


Child: TypeAlias = "Markup | str | Iterable[Child] | None"


def tag(name: str, /, *children: Child, **attributes: object) -> Markup:
    """`name` may have classes, as in "td.number". In an attribute's name, "_" stands for "-". None is left out."""
    name, _, classes = name.partition(".")
    opening = f'{name} class="{classes.replace(".", " ")}"' if classes else name
    for key, value in attributes.items():
        if value is not None:
            opening += f' {key.replace("_", "-")}="{_escaped(str(value))}"'
    return Markup(f"<{opening}>" if name in _VOID else f"<{opening}>{_source(children)}</{name}>")


def _source(child: Child) -> str:
    if isinstance(child, Markup):
        return child.source
    return _escaped(child) if isinstance(child, str) else "".join(map(_source, child or ()))


def _escaped(text: str) -> str:
    return html.escape(_UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], text))

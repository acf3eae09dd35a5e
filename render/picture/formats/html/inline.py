"""A picture as a piece of HTML that needs no other file, for a page of a documentation site."""

from __future__ import annotations

from base64 import b64encode
from html import escape

from modelviz.render.picture.view import Format
from modelviz.render.text.styled import clipped

_FRAME = "width:100%;height:min(80vh,720px);border:1px solid #8885;border-radius:8px;box-sizing:border-box"


def inline(data: bytes, format: Format, name: str) -> str:
    """`data` is an SVG, a PNG or a page, and `name` is the model's."""
    title = escape(f"Diagram of {clipped(name, 200)}")
    if format == "html":
        picture = f'<iframe title="{title}" style="{_FRAME}" srcdoc="{escape(data.decode())}"></iframe>'
    elif format == "png":
        picture = f'<img alt="{title}" style="max-width:100%" src="{png_uri(data)}"/>'
    else:
        picture = (
            data.decode()
        )  # at its own size: a wide one scrolls, since it could not be read if it shrank
    return f'<div class="modelviz-figure" style="overflow-x:auto;margin:1em 0">{picture}</div>'


def png_uri(data: bytes) -> str:
    return f"data:image/png;base64,{b64encode(data).decode()}"

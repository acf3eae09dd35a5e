"""A picture as a piece of HTML that needs no other file, for a page of a documentation site."""

from __future__ import annotations

from base64 import b64encode
from html import escape

from modelviz.render.picture.draw import Picture
from modelviz.render.picture.formats.svg import svg
from modelviz.render.text.styled import clipped

_FRAME = "width:100%;height:min(80vh,720px);border:1px solid #8885;border-radius:8px;box-sizing:border-box"

_DARK_SITE = "[data-md-color-scheme=slate],[data-bs-theme=dark],[data-theme=dark]"
"""How Material for MkDocs, MkDocs' own theme, and Sphinx's Furo and PyData themes say that they are dark."""

_LEAST_SCALE = 0.92
"""The smallest text is then 10 px. A picture that is still too wide scrolls."""


def inline(picture: Picture, alt: str | None = None, width: str | None = None) -> str:
    """`width` is a CSS length to show it at."""
    format = picture.options.format
    title = escape(alt or f"Diagram of {clipped(picture.report.model.name, 200)}")
    if format == "html":
        html = f'<iframe title="{title}" style="{_FRAME}" srcdoc="{escape(picture.data.decode())}"></iframe>'
    elif format == "pdf":
        html = f'<a download="diagram.pdf" href="{data_uri(picture.data, "application/pdf")}">{title}</a>'
    elif format == "png":
        natural = int.from_bytes(picture.data[16:20]) // 2
        html = f'<img alt="{title}" style="{_sized(natural, width)}" src="{data_uri(picture.data)}"/>'
    else:
        html = picture.data.decode() if picture.has_theme else _themed(picture)
        natural = int(html.partition('width="')[2].partition("px")[0])
        label = f' aria-label="{title}"' if alt else ""
        html = html.replace("<svg ", f'<svg style="{_sized(natural, width)}"{label} ', 1)
    return f'<div class="modelviz-figure" style="overflow-x:auto;margin:1em 0">{html}</div>'


def _themed(picture: Picture) -> str:
    return svg(picture.view, picture.options, picture.stamp, dark_within=_DARK_SITE)


def _sized(natural: int, width: str | None) -> str:
    if width:
        return f"width:{escape(width)};height:auto"
    return f"width:{natural}px;max-width:max(100%,{round(natural * _LEAST_SCALE)}px);height:auto"


def data_uri(data: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{b64encode(data).decode()}"

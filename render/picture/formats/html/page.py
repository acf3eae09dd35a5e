"""A report as one page that works offline: pan and zoom, search, blocks that open, and each node's details."""

from __future__ import annotations

import json
from html import escape
from importlib.resources import files
from string import Template

from modelviz.graphlib.base.gc_pause import collector_paused
from modelviz.graphlib.ir.report import Report
from modelviz.render.picture.fold.only import cut_out
from modelviz.render.picture.formats.html.details import Details, quoted
from modelviz.render.picture.formats.html.sheet import Sheet
from modelviz.render.picture.theme import DARK, LIGHT, Theme
from modelviz.render.picture.view import Options
from modelviz.render.text.styled import clipped

__all__ = ["page", "quoted"]


def page(report: Report, options: Options) -> str:
    with collector_paused():
        sheet = Sheet(*cut_out(report, options))
        data = json.dumps(
            sheet.geometry() | Details(sheet, report, options.only).data(), separators=(",", ":")
        )
        picture = sheet.svg()
    return Template(_asset("page.html")).substitute(
        theme=options.theme,
        title=escape(clipped(options.title or report.model.name, 200)),
        description=escape(sheet.view.description),
        style=_colours() + _asset("page.css"),
        picture=picture,
        data=data.replace("<", "\\u003c"),
        script="".join(map(_asset, ("sheet.js", "camera.js", "panel.js", "saving.js", "page.js"))),
    )


def _asset(name: str) -> str:
    return files(__name__.rpartition(".")[0]).joinpath(name).read_text(encoding="utf-8")


def _colours() -> str:
    """Each colour's role as a variable, which the page and the picture's classes both use."""
    surfaces = (f"{name}-{part}" for name in LIGHT.surfaces for part in ("fill", "outline"))
    roles = ["paper", *LIGHT.inks, *surfaces]

    def variables(theme: Theme, scheme: str) -> str:
        return f"{{color-scheme:{scheme};{''.join(f'--{role}:{theme.colour(role)};' for role in roles)}}}"

    rules = [
        f":root{variables(LIGHT, 'light')}",
        f"@media screen{{:root[data-theme=dark]{variables(DARK, 'dark')}}}",
        f"@media screen and (prefers-color-scheme:dark){{:root[data-theme=auto]{variables(DARK, 'dark')}}}",
        "".join(f".mv-{use}-{role}{{{use}:var(--{role})}}" for use in ("fill", "stroke") for role in roles),
    ]
    return "\n".join(rules) + "\n"

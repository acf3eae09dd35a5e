"""A view as SVG that is fit to commit: real text, and no script, id, outside reference, path or date."""

from __future__ import annotations

from functools import cache

from modelviz.render.picture.layout.piece import Point
from modelviz.render.picture.layout.placing import lay_out
from modelviz.render.picture.scene import Card, Figure, Mark, Pen, Polygon, Stroke, Text, bends, scene
from modelviz.render.picture.text_metrics import FONTS, MONO, SANS
from modelviz.render.picture.theme import DARK, Colour, theme_named
from modelviz.render.picture.view import Options, View
from modelviz.render.text.styled import clipped

_DASHES = {"solid": "", "dashed": ' stroke-dasharray="5 3"', "dotted": ' stroke-dasharray="1.5 3"'}


def svg(view: View, options: Options, stamp: str, dark_within: str | None = None) -> str:
    """With `dark_within`, it turns dark inside the elements that match that CSS selector."""
    layout = lay_out(view, options)
    theme = "site" if dark_within else options.theme or "light"
    painter = Painter(options._replace(theme="auto") if dark_within else options)
    width, height = layout.width, layout.height
    paper = f'<rect width="{width}" height="{height}" rx="8"{painter.colours("paper")}/>'
    figures = [painter.figure(figure) for figure in scene(view, layout)]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{round(width * layout.scale)}px" '
        f'height="{round(height * layout.scale)}px" '
        f'viewBox="0 0 {width} {height}" role="img" class="modelviz modelviz-{theme}" '
        f'font-family="{SANS}" text-rendering="geometricPrecision" data-fingerprint="{stamp}">',
        f"<title>{_text(view.title)}</title>",
        f"<desc>{_text(view.description)}</desc>",
        *painter.dark_style(dark_within),
        paper,
        *figures,
        "</svg>\n",
    ]
    return "\n".join(lines)


class Painter:
    """Colours are attributes, which every viewer reads. Under `auto`, classes let a style sheet replace them."""

    def __init__(self, options: Options) -> None:
        self._theme = theme_named(options.theme)
        self._auto = options.theme == "auto"
        self._used: set[tuple[str, Colour]] = set()
        self.colours = cache(self._colours)

    def dark_style(self, within: str | None) -> list[str]:
        scope = f":is({within}) .modelviz-site" if within else ".modelviz-auto"
        rules = "".join(f"{scope} .mv-{use}-{c}{{{use}:{DARK.colour(c)}}}" for use, c in sorted(self._used))
        rules = rules if within else f"@media (prefers-color-scheme:dark){{{rules}}}"
        return [f"<style>{rules}</style>"] if self._auto else []

    def _colours(self, fill: Colour | None, pen: Pen | None = None) -> str:
        uses = [(use, colour) for use, colour in (("fill", fill), ("stroke", pen and pen.colour)) if colour]
        text = "".join(f' {use}="{self._theme.colour(colour)}"' for use, colour in uses)
        text += "" if fill else ' fill="none"'
        if pen:
            text += f' stroke-width="{pen.width:g}"' * (pen.width != 1) + _DASHES[pen.dash]
        if self._auto:
            self._used.update(uses)
            text += f' class="{" ".join(f"mv-{use}-{colour}" for use, colour in uses)}"'
        return text

    def figure(self, figure: Figure) -> str:
        about = "".join(
            f' data-{key}="{_attribute(clipped(id, 10_000))}"' for key, id in figure.about.items()
        )
        title = f"<title>{_text(figure.tooltip)}</title>" if figure.tooltip else ""
        return "\n".join([f'<g class="{figure.kind}"{about}>{title}', *map(self._mark, figure.marks), "</g>"])

    def _mark(self, mark: Mark) -> str:
        match mark:
            case Card((left, top, right, bottom), radius, fill, pen):
                place = f'x="{_n(left)}" y="{_n(top)}" width="{_n(right - left)}" height="{_n(bottom - top)}"'
                return f'<rect {place} rx="{_n(radius)}"{self.colours(fill, pen)}/>'
            case Stroke(points, pen):
                curves = "".join(
                    f"L{_at(start)}Q{_at(corner)} {_at(end)}" for start, corner, end in bends(points)
                )
                return f'<path d="M{_at(points[0])}{curves}L{_at(points[-1])}"{self.colours(None, pen)}/>'
            case Polygon(points, fill):
                return f'<polygon points="{" ".join(map(_at, points))}"{self.colours(fill)}/>'
            case Text(line, x, y, flush):
                font, style = FONTS[line.font], _style(line.font, flush)
                # textLength holds the text to the width that it was given, whichever font the reader has
                fit = f' textLength="{_n(line.width)}" lengthAdjust="spacingAndGlyphs"' * (len(line.text) > 1)
                place = f'x="{_n(x)}" y="{_n(y + font.size * 0.34)}"'
                return f"<text {place}{style}{fit}{self.colours(line.ink)}>{_text(line.text)}</text>"


@cache
def _style(name: str, flush: bool) -> str:
    font = FONTS[name]
    style = f' font-size="{font.size}"' + ' font-weight="bold"' * font.bold
    return style + f' font-family="{MONO}"' * font.mono + ' text-anchor="middle"' * (not flush)


def _text(text: str) -> str:
    """Also safe inside Markdown, where a line break in a tooltip could end the block of HTML."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\n", "&#10;")


def _attribute(text: str) -> str:
    return _text(text).replace('"', "&quot;").replace("'", "&#x27;")


def _n(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0")


def _at(point: Point) -> str:
    return f"{_n(point[0])},{_n(point[1])}"

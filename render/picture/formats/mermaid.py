"""A view as a Mermaid flowchart."""

from __future__ import annotations

import re
from collections.abc import Iterable

from modelviz.render.picture.text_metrics import FONTS, Line, lines_of, notes_of
from modelviz.render.picture.theme import STRONG, Theme, ink_of, surface_of, theme_named
from modelviz.render.picture.view import Box, Options, View, frames_around

EDGES = 500
CHARACTERS = 50_000
"""Mermaid 11 draws nothing past either of these."""

_RISKY = re.compile(r"""["#$%&*:;<>\\`{|}~@]|(?<![^\W_])_|_(?![^\W_])|(?<=direction)\s|(?<=\])\(|[ﬂ¶]""")
"""What Mermaid would read as its own syntax, as HTML, as Markdown, as mathematics or as an icon."""

_BRACKETS = {"layer": ("(", ")"), "block": ("[[", "]]"), "sign": ("((", "))")}


def mermaid(view: View, options: Options, stamp: str) -> str:
    theme = theme_named(options.theme)
    lines = [f"flowchart {'TD' if options.direction == 'top-down' else 'LR'}", f"  %% {stamp}"]
    lines.append("  %%{init: {'flowchart': {'wrappingWidth': 480}}}%%")
    names = {box.id: f"n{index}" for index, box in enumerate(view.boxes)}
    frames = {frame.id: (f"f{index}", frame.title) for index, frame in enumerate(view.frames)}
    around = frames_around(view)
    classes: dict[str, str] = {}
    inside: list[str] = []
    for box in view.boxes:
        path = around[box.id]
        while tuple(inside) != path[: len(inside)]:
            lines.append("  " * len(inside) + "end")
            inside.pop()
        for frame in path[len(inside) :]:
            inside.append(frame)
            lines.append(f'{"  " * len(inside)}subgraph {frames[frame][0]}["{_text(frames[frame][1])}"]')
        name, style = _style(box, theme)
        classes[name] = style
        lines.append(f"{'  ' * (len(inside) + 1)}{names[box.id]}{_node(box)}:::{name}")
    lines += ("  " * level + "end" for level in range(len(inside), 0, -1))
    if notes_of(view) or not view.boxes:
        lines.append(f'  about["{_label(notes_of(view)) or _text(view.title)}"]')
    forks = {box.id for box in view.boxes if box.shape == "fork"}
    for link in (*view.links, *view.returns):
        arrows = ("-.->", "-.-") if not link.gradient else ("==>", "===") if link.faulty else ("-->", "---")
        label = f'|"{_text(link.label)}"|' if link.label else ""
        lines.append(f"  {names[link.source]} {arrows[link.target in forks]}{label} {names[link.target]}")
    lines += (f"  classDef {name} {style}" for name, style in classes.items())
    if frames:
        fill, outline = theme.surfaces["frame"]
        colours = f"fill:{fill},stroke:{outline},color:{theme.inks['text']}"
        lines.append(f"  classDef frame {'fill:none,stroke:#8591a2' if options.theme == 'auto' else colours}")
        lines.append(f"  class {','.join(name for name, _ in frames.values())} frame")
    for ink in ("error", "warning-outline", "added", "removed"):
        if marked := [str(index) for index, link in enumerate(view.links) if ink_of(link) == ink]:
            lines.append(f"  linkStyle {','.join(marked)} stroke:{theme.colour(ink)},stroke-width:2px")
    return "\n".join(lines) + "\n"


def _node(box: Box) -> str:
    if box.shape == "fork":
        return '((" "))'
    opening, closing = _BRACKETS[box.shape]
    return f'{opening}"{_label(lines_of(box))}"{closing}'


def _style(box: Box, theme: Theme) -> tuple[str, str]:
    """The name and definition of the box's class."""
    name = surface_of(box)
    fill, outline = theme.surfaces[name]
    if box.shape == "fork":
        return "fork", f"fill:{theme.inks['line']},stroke:{theme.inks['line']},font-size:1px"
    extra = ""
    if name in STRONG:
        extra = ",stroke-width:3px"
    elif box.cause:
        name, outline, extra = f"{name}_cause", theme.inks["error"], ",stroke-width:2px,stroke-dasharray:6 4"
    elif name == "unchecked":
        extra = ",stroke-dasharray:2 3"
    return name, f"fill:{fill},stroke:{outline},color:{theme.inks['text']}{extra}"


def _label(lines: Iterable[Line]) -> str:
    return "<br>".join(
        (f"<b>{_text(line.text)}</b>" if FONTS[line.font].bold else _text(line.text))
        + (f" {_text(line.aside)}" if line.aside else "")
        for line in lines
    )


def _text(text: str) -> str:
    escaped = _RISKY.sub(lambda match: f"#{ord(match[0])};", text)
    escaped = re.sub("(?<=#36;)(?=#36;)|(?<=#58;)(?=fa-)", "<wbr>", escaped)  # these act even when escaped
    return escaped.replace("#58; ", ": ") if escaped.strip() else "#32;"

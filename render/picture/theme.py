"""The colours. Each has a role, which SVG uses as a class so that one file can hold both themes."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from modelviz.graphlib.ir.op import Family
from modelviz.render.picture.view import Box, Link, ThemeName

Colour: TypeAlias = str
"""A role: `paper`, an ink, or a surface followed by `-fill` or `-outline`."""


class Theme(NamedTuple):
    paper: str
    inks: dict[str, str]
    """Text and lines."""
    surfaces: dict[str, tuple[str, str]]
    """Fill and outline."""

    def colour(self, role: Colour) -> str:
        name, _, part = role.partition("-")
        return self.surfaces[name][part == "outline"] if part else self.inks.get(name, self.paper)


LIGHT = Theme(
    "#ffffff",
    {
        "text": "#1b2433",
        "muted": "#556070",
        "line": "#7c8798",
        "error": "#b91c1c",
        "warning": "#8a4b05",
        "note": "#556070",
        "tag": "#2456b3",
        "added": "#1a7f37",
        "removed": "#b91c1c",
    },
    {
        "frame": ("#f8f9fb", "#c9d0da"),
        "inner": ("#ffffff", "#d5dae2"),
        "sign": ("#ffffff", "#7c8798"),
        "grey": ("#f1f3f6", "#9aa4b2"),
        "blue": ("#e5eeff", "#6f9be8"),
        "orange": ("#ffebd9", "#e8995a"),
        "yellow": ("#fdf6d8", "#d1b441"),
        "green": ("#e3f6e9", "#63b882"),
        "teal": ("#ddf4f5", "#52b1b8"),
        "violet": ("#efeaff", "#a08ee3"),
        "unchecked": ("#ffffff", "#7c8798"),
        "error": ("#fef1f1", "#c81e1e"),
        "warning": ("#fffaeb", "#c77a0a"),
        "added": ("#d9f7e1", "#1a7f37"),
        "removed": ("#ffe5e3", "#c81e1e"),
        "changed": ("#fff2c2", "#b26b00"),
    },
)

DARK = Theme(
    "#0d1117",
    {
        "text": "#e8edf4",
        "muted": "#aab4c2",
        "line": "#8591a2",
        "error": "#ff9088",
        "warning": "#f2c057",
        "note": "#aab4c2",
        "tag": "#8ab4ff",
        "added": "#56d364",
        "removed": "#ff9088",
    },
    {
        "frame": ("#151b24", "#3a4453"),
        "inner": ("#0d1117", "#333c4a"),
        "sign": ("#0d1117", "#8591a2"),
        "grey": ("#222933", "#657182"),
        "blue": ("#172a4a", "#4d7fd1"),
        "orange": ("#3d2716", "#c97d3f"),
        "yellow": ("#322d14", "#a8922f"),
        "green": ("#152f21", "#429463"),
        "teal": ("#122f33", "#3a949c"),
        "violet": ("#282247", "#826fcc"),
        "unchecked": ("#0d1117", "#8591a2"),
        "error": ("#3a1618", "#f8615a"),
        "warning": ("#33270e", "#dba127"),
        "added": ("#12351f", "#46c35f"),
        "removed": ("#42181a", "#f8615a"),
        "changed": ("#3a2d0c", "#dba127"),
    },
)

_HUES: dict[Family, str] = {
    "weights": "blue",
    "attention": "orange",
    "recurrent": "orange",
    "norm": "yellow",
    "activation": "green",
    "pool": "teal",
    "reduction": "teal",
    "loss": "teal",
    "shape": "violet",
    "index": "violet",
}

STRONG = ("error", "warning", "added", "removed", "changed")
"""The surfaces that have a thick outline."""


def theme_named(name: ThemeName | None) -> Theme:
    """Formats that can't follow the reader's setting are light under `auto`."""
    return DARK if name == "dark" else LIGHT


def surface_of(box: Box) -> str:
    if box.severity in ("error", "warning"):
        return box.severity
    if box.change:
        return box.change
    if box.unchecked and box.shape != "block":
        return "unchecked"
    return "sign" if box.shape == "sign" else _HUES.get(box.family, "grey")


def ink_of(link: Link) -> str:
    return "error" if link.faulty else "warning-outline" if link.warned else link.change or "line"

"""What a picture shows, once folded and put into words. Every format draws the same `View`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from modelviz.graphlib.base.diagnostics import Severity
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import listed, quote
from modelviz.graphlib.ir.op import Family

Format: TypeAlias = Literal["svg", "png", "pdf", "html", "dot", "mermaid"]
Direction: TypeAlias = Literal["top-down", "left-right"]
ThemeName: TypeAlias = Literal["light", "dark", "auto"]
Style: TypeAlias = Literal["detailed", "compact"]
LayoutName: TypeAlias = Literal["auto", "column", "insets"]
Detail: TypeAlias = Literal["dtypes", "shapes", "params", "options", "messages"]

STYLES: tuple[Style, ...] = get_args(Style)
LAYOUTS: tuple[LayoutName, ...] = get_args(LayoutName)
DETAILS: tuple[Detail, ...] = get_args(Detail)
FORMATS: tuple[Format, ...] = get_args(Format)
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
THEMES: tuple[ThemeName, ...] = get_args(ThemeName)

LEAST_WIDTH = 100
LEGIBLE_WIDTH = 735
"""Printed 6.5 inches wide, a picture of this width has no text under 7 pt."""


def read_details(lists: str | Iterable[str]) -> tuple[Detail, ...]:
    """What `--hide` names, in one order however it was written.

    >>> read_details(["params, dtypes", "params"])
    ('dtypes', 'params')
    """
    words = ([lists] if isinstance(lists, str) else lists) if isinstance(lists, Iterable) else [lists]
    named = [word for each in words for word in str(each).replace(",", " ").split()]
    for word in named:
        if word not in DETAILS:
            raise ModelvizError(f"hide must be some of {listed(DETAILS)}, got {quote(word)}")
    return tuple(detail for detail in DETAILS if detail in named)


def read_labels(labels: Mapping[str, str] | Iterable[str]) -> tuple[tuple[str, str], ...]:
    """What `--label` gives, as pairs of a name and its text.

    >>> read_labels(["head=y = Wx"]), read_labels({"fc": "Classifier"})
    ((('head', 'y = Wx'),), (('fc', 'Classifier'),))
    """
    if isinstance(labels, Mapping):
        pairs = list(labels.items())
    else:
        texts = labels if isinstance(labels, list | tuple) else [labels]
        pairs = [str(text).partition("=")[::2] for text in texts]
    for name, text in pairs:
        if not (isinstance(name, str) and isinstance(text, str) and name.strip() and text.strip()):
            raise ModelvizError(f"a label needs a name and a text, as in fc=Classifier, got {quote(name)}")
    return tuple((name.strip(), text.strip()) for name, text in pairs)


class Options(NamedTuple):
    """How to draw a report."""

    format: Format = "svg"
    direction: Direction = "top-down"
    depth: int | None = None
    """How many levels of blocks are open. None is the most that fit a page."""
    focus: tuple[str, ...] = ()
    """The blocks to open, while the others close."""
    theme: ThemeName | None = None
    """None is light, except in a page, which follows the reader's setting."""
    unfold: bool = False
    """Draw every copy of a repeated block, and merge no layers."""
    plumbing: bool = False
    """Also draw an imported model's views, casts and size arithmetic."""
    style: Style = "detailed"
    hide: tuple[Detail, ...] = ()
    only: str | None = None
    """The one block to draw, with its inputs and outputs."""
    width: int | None = None
    layout: LayoutName = "auto"
    legend: bool = False
    title: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    """Titles for layers and blocks, each after the id, attribute or class that it is for."""

    @property
    def most_width(self) -> int:
        return self.width or (1400 if (self.direction, self.style) == ("left-right", "detailed") else 900)


class Message(NamedTuple):
    severity: Severity
    text: str
    help: str | None = None


class Box(NamedTuple):
    """A layer, a few merged layers, a closed block, a sign such as +, or the fork where a value enters a frame."""

    id: str
    """Unique among the view's boxes and frames: the id of its node or group, where it has one."""
    shape: Literal["layer", "block", "sign", "fork"]
    frame: str | None = None
    title: str = ""
    details: tuple[str, ...] = ()
    """The op with its options, the parameter count and so on, each in a few words."""
    templates: tuple[str, ...] = ()
    family: Family = "other"
    messages: tuple[Message, ...] = ()
    cause: str | None = None
    """What it gave to a fault elsewhere, such as "f32 comes from here"."""
    output: bool = False
    unchecked: bool = False
    tooltip: str = ""
    nodes: tuple[str, ...] = ()
    """The ids of the nodes that it stands for. Of a repeat, those of the first copy."""
    change: Literal["added", "removed", "changed"] | None = None
    """In a picture of two models' differences."""
    is_input: bool = False
    aside: str = ""
    """A few words beside the title: a sign's name, or a compact box's shape."""
    stacked: bool = False
    """It stands for copies side by side, such as experts."""
    compact: bool = False
    """It is slim. It has only the badge of its messages, of which errors stand under the picture."""
    narrow: bool = False
    """Its words wrap as soon as they can, because it stands beside others."""
    two_lines: bool = False
    """Its aside stands under its title although it would fit beside it, as that of its like does."""
    tag: str = ""
    """What it gives or takes without an edge."""
    operation: str = ""
    """The usual word for what it does, such as "Concat", if it is one layer that has no label."""
    operands: int = 0
    """How many values its first layer takes."""
    varies: bool = False
    """Its aside says how the blocks that it is drawn for differ."""
    summary: str = ""
    """The words of its aside that say what it holds, and that go if it has an inset."""
    copies: int = 1
    """How many equal layers in a row it stands for. Its title ends in that number."""
    variable: str = ""
    """What the source calls its result, in words."""

    @property
    def severity(self) -> Severity | None:
        return next((s for s in get_args(Severity) if any(m.severity == s for m in self.messages)), None)


class Frame(NamedTuple):
    """An open block. With `copies` above 1, it shows the first of them."""

    id: str
    parent: str | None
    title: str
    detail: str
    copies: int
    tooltip: str
    stacked: bool = False
    loops: bool = False
    """It leaves room for the arrows that lead back."""
    is_inset: bool = False
    """It stands beside the overview, and shows what the closed blocks with its letter hold."""


class Link(NamedTuple):
    source: str
    target: str
    label: str = ""
    """Which of the source's outputs it carries, where there are several."""
    template: str = ""
    gradient: bool = True
    faulty: bool = False
    """It carries the offending value from a cause to its error."""
    change: Literal["added", "removed"] | None = None
    shape: tuple[str, ...] = ()
    """The sizes of what it carries, by which a layout tells the levels of a U."""
    warned: bool = False
    """The harm that a warning is about spreads along it."""
    argument: tuple[int, str] | None = None
    """Into a block that is about to be an inset: the place and the name of the parameter that takes it."""


class Key(NamedTuple):
    """An entry of the legend: a small box or link, and what that look means."""

    sample: Box | Link | Frame
    look: str
    meaning: str


class View(NamedTuple):
    title: str
    description: str
    boxes: tuple[Box, ...]
    """Each after the boxes that feed it. A frame's boxes are adjacent."""
    frames: tuple[Frame, ...]
    """Each after its parent."""
    links: tuple[Link, ...]
    messages: tuple[Message, ...] = ()
    """About the model or the picture as a whole."""
    notice: str | None = None
    """Says why it is folded further than was asked."""
    compact: bool = False
    heading: tuple[str, ...] = ()
    """A title, and the lines under it."""
    legend: tuple[Key, ...] = ()
    returns: tuple[Link, ...] = ()
    """What one turn of a loop hands to the next. They lead backwards, so they are laid out after all else."""


def frames_around(view: View) -> dict[str, tuple[str, ...]]:
    """For each box, the ids of the frames that hold it, outermost first."""
    paths: dict[str | None, tuple[str, ...]] = {None: ()}
    for frame in view.frames:
        paths[frame.id] = (*paths[frame.parent], frame.id)
    return {box.id: paths[box.frame] for box in view.boxes}

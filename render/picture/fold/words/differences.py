"""Where one layer is drawn for several that are not all equal, words for how they differ."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.picture.fold.words.wording import shortened

SAME_SHAPE, _NEW_SHAPE = "if the shapes match", "if the shape changes"
_NEARLY_ALL = 0.9


def among_near_copies(root: Part, layers: Layers) -> dict[int, str]:
    notes = {}
    for part in root.walk():
        for number in part.ranges[0] if part.lengths else ():
            twins = part.copies_of(number)
            lacking = [copy for copy in part.ranges if not any(twin in copy for twin in twins)]
            note = difference(number, twins, lacking, layers)
            notes[number] = note.replace(f"in 1 of {part.copies}", "in the first only")
    return {number: note for number, note in notes.items() if note}


def difference(number: int, twins: Sequence[int], lacking: Sequence[range], layers: Layers) -> str:
    """Layer `number` is drawn for `twins`. The `lacking` blocks have no such layer."""
    total, keep = len(twins) + len(lacking), {_keeps_the_shape(block, layers) for block in lacking}
    words = [f"in {len(twins)} of {total}"] * bool(lacking)
    if keep == {False} and layers.kind(number) == "add" and layers.is_residual(number):
        words.append(SAME_SHAPE)
    elif keep == {True} and all(_is_a_projection(twin, layers) for twin in twins):
        words.append(_NEW_SHAPE)
    windows = [window_of(layers.entries[twin]) for twin in twins]
    kernels = sorted({window.kernel for window in windows} - {window_of(layers.entries[number]).kernel})
    words += [f"or {', '.join(kernels)}"] * bool(kernels)
    if layers.family(number) in ("norm", "activation"):
        words += (
            f"or {kind}"
            for kind in sorted(
                {shortened(layers.entries[n].node.op.kind) for n in twins}
                - {shortened(layers.entries[number].node.op.kind)}
            )
        )
    strides = Counter(window.stride for window in windows)
    if len(strides) > 1:
        words += (f"{stride} in {count} of {total}" for stride, count in strides.items() if stride)
    return " · ".join(words)


def share_in(note: str) -> str:
    """
    >>> share_in("in 2 of 3 · or 5×5"), share_in("stride 2 in 1 of 3")
    ('in 2 of 3', '')
    """
    return note.partition(" · ")[0] * note.startswith("in ")


def in_a_figure(title: str, notes: Sequence[str], difference: str) -> tuple[str, list[str]]:
    """A box's title and notes, with the difference as a paper would put it. Strides that vary are left out."""
    words = difference.split(" · ")
    kept = [note for note in notes if not (note.startswith("stride") and "stride" in difference)]
    if _NEW_SHAPE in words:
        return "Shortcut", [f"identity, or {title}", _NEW_SHAPE]
    if any(re.match(r"or \d", word) for word in words):
        title = re.sub(r"^\d+×\d+ ", "k×k ", title)
    if share := re.match(r"in (\d+) of (\d+)", difference):
        kept += [f"in {share[1]} of the {share[2]} blocks"] * (int(share[1]) < _NEARLY_ALL * int(share[2]))
    return title, [*kept, *(word for word in words if re.search(r"^or \D|in the first", word))]


def _keeps_the_shape(block: range, layers: Layers) -> bool:
    ends = (*layers.feeds(block[0])[:1], (block[-1], 0))
    return len({str(layers.entries[number].result.outputs[index:][:1]) for number, index in ends}) == 1


def _is_a_projection(number: int, layers: Layers) -> bool:
    """Whether it is a convolution that changes the shape, alone with its norm on a shortcut."""
    if window_of(layers.entries[number]).kernel != "1×1" or len(feeds := layers.feeds(number)) != 1:
        return False
    user = layers.last_use[number]
    user = layers.last_use[user] if layers.family(user) == "norm" else user
    before, after = (layers.entries[n].result.outputs[index].shape for n, index in (feeds[0], (number, 0)))
    is_shared = sum(feeds[0] in layers.feeds(n) for n in range(feeds[0][0], user)) > 1
    return layers.kind(user) == "add" and before != after and is_shared

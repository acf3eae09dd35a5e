"""Where one layer is drawn for several that are not all equal, words for how they differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from modelviz.render.picture.fold.layers import Layers
from modelviz.render.picture.fold.parts import Part
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.picture.fold.words.wording import shortened


def among_near_copies(root: Part, layers: Layers) -> dict[int, str]:
    notes = {}
    for part in root.walk():
        for number in part.ranges[0] if part.lengths else ():
            note = difference(number, part.copies_of(number), part.copies, layers)
            notes[number] = note.replace(f"in 1 of {part.copies}", "in the first only")
    return {number: note for number, note in notes.items() if note}


def difference(number: int, twins: Sequence[int], total: int, layers: Layers) -> str:
    """Layer `number` is drawn for `twins`, which are in that many of `total` blocks."""
    words = [f"in {len(twins)} of {total}"] * (len(twins) < total)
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

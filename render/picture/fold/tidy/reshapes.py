"""Brings back the slices and reshapes without which sizes would jump from one box to the next."""

from __future__ import annotations

from collections.abc import Sequence
from math import isqrt

from modelviz.graphlib.base.patterns import lazy_pattern
from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.ir.report import Edge, NodeReport
from modelviz.graphlib.shapes.sizes import Size
from modelviz.render.picture.fold.tidy.draft import Draft
from modelviz.render.picture.fold.words.operations import window_of
from modelviz.render.picture.fold.words.sequences import selected_token

_REGROUPS = lazy_pattern("[Rr]earrange|[Uu]nfold")


def show_changes_of_shape(draft: Draft) -> None:
    """Patches that are cut or put together, and tokens that are picked, would be a jump from one size to another."""
    for id, entry in list(draft.nodes.items()):
        users = [draft.nodes[user].node for user in draft.users.get(id, ())]
        is_last = id in draft.returned or not all(
            user.plumbing and user.op.kind != "detach" for user in users
        )
        if not (entry.node.plumbing and is_last and len(entry.result.outputs) == 1):
            continue
        *way, origin = draft.way_back(Edge(id, 0, 0))
        before, after = draft.report.carried(origin).shape or (), entry.result.outputs[0].shape or ()
        if draft.nodes[origin.source].node.op.kind == "parameter" or before[:1] != after[:1]:
            continue
        kinds = [draft.nodes[edge.source].node.op.kind for edge in way]
        regroups = any(map(_REGROUPS.match, kinds)) or any(
            (draft.report.carried(e).rank or 0) > 5 for e in way
        )
        if regroups and (_are_patches(before, after) or _are_patches(after, before)):
            draft.set(id, plumbing=False, label="Patchify" if len(before) == 4 else "Unpatchify")
        elif (
            entry.node.op.kind == "getitem"
            and draft.nodes[origin.source].node.op.kind == "input"
            and draft.source.position(entry.node.location) == -1
        ):
            draft.set(id, plumbing=False, label="Last value")
        elif (
            entry.node.op.kind == "getitem"
            and _are_some_channels(before, after)
            and users
            and all(user.op.kind in ("add", "cat") for user in users)
        ):
            draft.set(id, plumbing=False, label="Select channels")
        elif (
            entry.node.op.kind == "getitem"
            and (count := _tokens_picked(before, after))
            and users
            and all(user.op.kind == "Linear" for user in users)
        ):
            is_known = count == 1 and draft.source.position(entry.node.location) is not None
            picked = selected_token(entry, draft.source) if is_known else counted(count, "token")
            draft.set(id, plumbing=False, label=f"Select {picked}")
        elif (label := _change_of_length(kinds, before, after)) and not _has_channels_first(draft, entry):
            draft.set(id, plumbing=False, label=label)
        elif (
            entry.node.op.kind == "getitem"
            and _is_a_crop(before, after)
            and not any(step for _, _, step in draft.source.bounds(entry.node.location))
            and any(user.op.family == "weights" for user in users)
        ):
            draft.set(id, plumbing=False, label="Crop")


def _change_of_length(kinds: Sequence[str], before: Sequence[Size], after: Sequence[Size]) -> str:
    """
    >>> _change_of_length(["view"], (1, 8, 3), (1, 4, 6)), _change_of_length(["transpose"], (1, 8, 4), (1, 4, 8))
    ('Stack 2 steps', '')
    """
    match before, after:
        case (_, int(length), int(width)), (_, int(steps), int(features)) if length and width and steps:
            if "repeat_interleave" in kinds and width == features and steps > length and not steps % length:
                return f"Repeat each step {steps // length} times"
            is_stacked = length > steps > 1 and not length % steps and features == width * length // steps
            if is_stacked and set(kinds) <= {"view", "reshape", "contiguous"}:
                return f"Stack {length // steps} steps"
    return ""


def _has_channels_first(draft: Draft, entry: NodeReport) -> bool:
    """Whether the last layer with weights on the way to it is a convolution."""
    while entry.edges and entry.node.op.family not in ("weights", "recurrent", "attention"):
        entry = draft.nodes[entry.edges[0].source]
    return bool(window_of(entry).kernel)


def _is_a_crop(before: Sequence[Size], after: Sequence[Size]) -> bool:
    """Whether at most half of each side of an image is kept.

    >>> _is_a_crop((1, 4, 64, 33), (1, 4, 12, 12)), _is_a_crop((1, 4, 64, 64), (1, 4, 62, 62))
    (True, False)
    """
    sides = zip(before[2:], after[2:])
    are_halved = all(isinstance(a, int) and isinstance(b, int) and 1 < b <= a / 2 for a, b in sides)
    return len(before) == len(after) > 3 and are_halved


def _are_patches(image: Sequence[Size], tokens: Sequence[Size]) -> bool:
    """Whether each token holds a square of pixels.

    >>> _are_patches((1, 3, 32, 32), (1, 64, 48)), _are_patches((1, 48, 8, 8), (1, 64, 48))
    (True, False)
    """
    numbers = [size for size in (*image[1:], *tokens[1:]) if isinstance(size, int) and size > 0]
    if (len(image), len(tokens), len(numbers)) != (4, 3, 5):
        return False
    channels, height, width, count, features = numbers
    side = isqrt(features // channels)
    is_square = side > 1 and features == channels * side * side and height % side == width % side == 0
    return is_square and count * side * side == height * width


def _are_some_channels(before: Sequence[Size], after: Sequence[Size]) -> bool:
    return len(before) == len(after) > 3 and before[1] != after[1] and before[2:] == after[2:]


def _tokens_picked(before: Sequence[Size], after: Sequence[Size]) -> int:
    """
    >>> _tokens_picked((1, 197, 64), (1, 100, 64)), _tokens_picked((1, 197, 64), (1, 197, 32))
    (100, 0)
    """
    are_sequences = len(before) == len(after) == 3 and before[2] == after[2] and before[1] != after[1]
    return after[1] if are_sequences and isinstance(after[1], int) else 0

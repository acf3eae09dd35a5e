"""An axis as a row of pieces, as in einops: `(batch time)` after a flatten, or one part of `(heads size)`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from modelviz.graphlib.analysis.training.steps import Step

Role: TypeAlias = Literal["plain", "features", "table", "positions", "unknown"]
"""`features` are made by a layer's weights, or by a sum that keeps its axis. `table` is an axis of a weight or a
constant, and `positions` a count or the start of a table. Nothing is known of how an `unknown` axis is laid out."""


class Root:
    """An axis as it was made, before any reshape."""

    __slots__ = ("size", "role", "is_batch", "made_by")

    def __init__(self, size: int, role: Role, is_batch: bool = False, made_by: Step | None = None) -> None:
        self.size = size
        self.role = role
        self.is_batch = is_batch
        self.made_by = made_by


class Piece(NamedTuple):
    root: Root
    size: int
    inner: int = 1
    """The product of the sizes of the root's later pieces."""


Axis: TypeAlias = tuple[Piece, ...]
"""The slowest piece first. An axis of size 1 may have none."""


def whole(root: Root) -> Axis:
    return (Piece(root, root.size),)


def new_axis(size: int, role: Role, is_batch: bool = False, made_by: Step | None = None) -> Axis:
    if size == 1 and not is_batch and role != "features":
        return ()
    return (Piece(Root(size, role, is_batch, made_by), size),)


def size_of(axis: Axis) -> int:
    return axis[0].size if len(axis) == 1 else prod([piece.size for piece in axis])


def has_batch(axis: Axis) -> bool:
    return axis[0].root.is_batch if len(axis) == 1 else any(piece.root.is_batch for piece in axis)


def is_batch(axis: Axis) -> bool:
    return len(axis) == 1 and axis[0].root.is_batch and axis[0].size == axis[0].root.size


def is_unknown(axis: Axis) -> bool:
    return any(piece.root.role == "unknown" for piece in axis)


def are_whole(axes: Iterable[Axis]) -> bool:
    return all(piece.size == piece.root.size for axis in axes for piece in axis)


def resized(axis: Axis, size: int, step: Step) -> Axis:
    """What a slice, a stride or a join makes of `axis`."""
    role: Role = "unknown" if len(axis) > 1 or is_unknown(axis) else "plain"
    if len(axis) == 1 and axis[0].root.role in ("table", "positions"):
        return new_axis(
            size, "positions", made_by=axis[0].root.made_by if axis[0].root.role == "positions" else step
        )
    return new_axis(size, role, has_batch(axis) and size != 1)


def regrouped(axes: Sequence[Axis], shape: Sequence[int]) -> tuple[list[Axis], bool]:
    """The pieces of `axes` in row-major order, cut into `shape`; and whether every cut fell evenly."""
    waiting = [piece for axis in axes[::-1] for piece in axis[::-1] if piece.size != 1]
    result: list[Axis] = []
    is_even = True
    for size in shape:
        taken: list[Piece] = []
        while size > 1 and is_even:
            root, length, inner = piece = waiting.pop()
            if length % size == 0 and length != size:
                waiting.append(Piece(root, length // size, inner))
                piece = Piece(root, size, inner * length // size)
            elif size % length:
                is_even = False
                break
            size //= piece.size
            if taken and taken[-1].root is root and taken[-1].inner == piece.size * piece.inner:
                piece = Piece(root, taken.pop().size * piece.size, piece.inner)
            taken.append(piece)
        result.append((*taken, *new_axis(size, "unknown")))
    return result, is_even

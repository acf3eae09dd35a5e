"""A template (dtype and shape) on its way through a model, with where each part came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size


class Dim(NamedTuple):
    """One axis."""

    size: Size
    name: str | None = None
    origin: str | None = None
    """The id of the node that last set this size."""
    option: str | None = None
    """The origin's option that gave it outright, such as `filters`."""
    doubtful: bool = False
    """It hangs on a fault that is already reported, so it causes no further error."""

    def __str__(self) -> str:
        text = "..." if self is REST else str(self.size)
        return f"{self.name}={text}" if self.name else text


Dims: TypeAlias = tuple[Dim, ...]

ANY = Dim(UNKNOWN)

REST = Dim(UNKNOWN, origin="...")
"""Any number of axes. It only ever stands first: `f32[..., 64]`."""

UNRANKED: Dims = (REST,)


class Tensor(NamedTuple):
    """What is known of one value."""

    dtype: DType = None
    dims: Dims = UNRANKED
    value: Sequence[Size] | None = None
    """The elements of a small integer tensor, in row-major order."""
    dtype_origin: str | None = None
    rank_origin: str | None = None
    grad_to: tuple[int, ...] | None = None
    """Which of its node's inputs a gradient goes on to. None is all of them."""
    weak: bool = False
    """A bare number, which some frameworks let adopt the dtype that it meets."""
    optional: bool = False
    """It hangs on an optional input, and so may be missing."""

    def __repr__(self) -> str:
        return f"{self.dtype or '?'}{spell(self.dims)}"

    @property
    def rank(self) -> int | None:
        return rank_of(self.dims)

    @property
    def shape(self) -> tuple[Size, ...] | None:
        return None if self.rank is None else tuple(dim.size for dim in self.dims)

    @property
    def elements(self) -> Size:
        return sizes.product(dim.size for dim in self.dims)

    def axes_named(self, name: str) -> list[int]:
        """Those that have this name, or whose size is this name."""
        return [at for at, dim in enumerate(self.dims) if name in (dim.name, sizes.name_of(dim.size))]

    def split_last(self, count: int) -> tuple[Dims, Dims]:
        """The leading axes and the last `count`, with unknown axes standing in for those it lacks."""
        dims = self.dims
        spare = len(dims) - count
        if spare > 0 or (spare == 0 and self.rank is not None):
            return dims[:spare], dims[spare:]
        known = tuple(dim for dim in dims if dim is not REST)
        return UNRANKED, (ANY,) * (count - len(known)) + known

    def looks_like(self, other: Tensor) -> bool:
        """Whether a rule can't tell the two apart. Origins don't count."""
        return self is other or (
            (self.dtype, self.value, self.weak, self.optional, self.rank)
            == (other.dtype, other.value, other.weak, other.optional, other.rank)
            and [(d.size, d.name, d.doubtful) for d in self.dims]
            == [(d.size, d.name, d.doubtful) for d in other.dims]
        )


def tensor(dtype: DType, shape: Iterable[Size] | None, value: Sequence[Size] | None = None) -> Tensor:
    """A tensor with unnamed axes, or with an unknown rank if `shape` is None."""
    return Tensor(dtype, UNRANKED if shape is None else tuple(map(Dim, shape)), value)


def rank_of(dims: Dims) -> int | None:
    return None if dims and dims[0] is REST else len(dims)


def spell(dims: Iterable[object]) -> str:
    return f"[{', '.join(map(str, dims))}]"

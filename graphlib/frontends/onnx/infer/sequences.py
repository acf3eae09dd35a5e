"""ONNX sequences. One travels as a tensor of unknown rank, whose `value` says what it holds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import ANY, UNRANKED, Tensor


class Contents(tuple[Size, ...]):
    """A sequence's tensors. As a tuple it is empty, since a sequence has no elements to compute with."""

    each: Tensor | None
    """What all of them have in common. None if there are none."""
    length: Size
    items: tuple[Tensor, ...] | None

    def __new__(
        cls, each: Tensor | None, length: Size = UNKNOWN, items: tuple[Tensor, ...] | None = None
    ) -> Contents:
        self = super().__new__(cls)
        self.each, self.length, self.items = each, length, items
        return self


def container(contents: Contents) -> Tensor:
    return Tensor(contents.each.dtype if contents.each else None, UNRANKED, contents)


def sequence_of(items: Sequence[Tensor]) -> Tensor:
    return container(Contents(reduce(either, items) if items else None, len(items), tuple(items)))


def contents_of(x: Tensor) -> Contents:
    return x.value if isinstance(x.value, Contents) else Contents(Tensor(x.dtype))


def either(a: Tensor, b: Tensor) -> Tensor:
    """What is known of a value that may be `a` or `b`. It is `a` itself if that already covers `b`."""
    dtype = a.dtype if a.dtype == b.dtype else None
    if isinstance(a.value, Contents) or isinstance(b.value, Contents):
        return _either_sequence(a, b, dtype)
    dims = UNRANKED
    if a.rank is not None and a.rank == b.rank:
        dims = tuple(
            x if x.size in (y.size, UNKNOWN) else ANY._replace(doubtful=x.doubtful or y.doubtful)
            for x, y in zip(a.dims, b.dims)
        )
    value = a.value if a.value == b.value and dims == a.dims else None
    return a if (dtype, dims, value) == a[:3] else a._replace(dtype=dtype, dims=dims, value=value)


def _either_sequence(a: Tensor, b: Tensor, dtype: str | None) -> Tensor:
    x, y = contents_of(a), contents_of(b)
    each = either(x.each, y.each) if x.each and y.each else x.each or y.each
    length = x.length if x.length == y.length else UNKNOWN
    if x is y or (x is a.value and each is x.each and length == x.length and x.items is None):
        return a
    return Tensor(dtype, UNRANKED, Contents(each, length))

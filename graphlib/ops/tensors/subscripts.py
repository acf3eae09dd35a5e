"""NumPy's basic indexing: `x[:, 0]`."""

from __future__ import annotations

from typing import Annotated

from modelviz.graphlib.base.wording import counted
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.options.option_types import SubscriptLike, kind_of
from modelviz.graphlib.ir.options.subscript import Entry, Span, Subscript
from modelviz.graphlib.ir.options.var_scope import NO_VARS
from modelviz.graphlib.ir.routes import Route, Routes, Use
from modelviz.graphlib.ops.families import Copying
from modelviz.graphlib.rules.slicing import slice_length
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Dim, Tensor


class Index(Copying):
    """Index as NumPy does, with positions, slices, `...` and `None`. A slice stops at the ends of its axis.

    A position or a bound may be negative, or an expression. In Python, `at` may also be a tuple such as
    `(slice(None), 0)`. To pick by a tensor of indices, use `take`.

    >>> preview(Index(":, 0, None, ::2"), "f32[batch, seq, 64]")
    f32[batch, 1, 32]
    """

    family = "index"
    is_view = True

    at: Annotated[SubscriptLike, "What would stand between the brackets, in quotes."]

    def subscript(self) -> Subscript:
        """`at`, whether it was given as text or as data."""
        subscript: Subscript = kind_of(SubscriptLike).read(self.at, NO_VARS)
        return subscript

    def describe(self) -> str:
        return f"[{self.subscript()}]"

    def entries_for(self, rank: int) -> list[Entry]:
        """The entries for an input with `rank` axes: a whole slice stands for each axis that `at` leaves out."""
        entries = list(self.subscript().entries)
        rest = entries.index(...) if ... in entries else len(entries)
        entries[rest : rest + 1] = [Span()] * (rank - self._axes_used())
        return entries

    def _axes_used(self) -> int:
        return sum(entry is not None and entry is not ... for entry in self.subscript().entries)

    def infer(self, c: Check, x: Tensor) -> Tensor:
        used = self._axes_used()
        if x.rank is None:
            if self.subscript().entries[:1] != (...,):
                return c.output(None, x.dtype)
            leading, last = x.split_last(used)
            x = x._replace(dims=(*leading, *last))
        elif used > x.rank:
            message = f"{c.word('at')} indexes {counted(used, 'axis', 'axes')}, but {x} has only {x.rank}"
            c.error("rank", message, option="at", rank_of=x)
            return c.output(None, x.dtype)
        axes = iter(enumerate(x.dims))
        dims = []
        for entry in self.entries_for(len(x.dims)):
            if entry is None:
                dims.append(c.dim(1, "at"))
            elif isinstance(entry, Span):
                dims.append(_sliced(c, next(axes)[1], entry))
            elif entry is not ...:
                _require_position(c, x, *next(axes), c.size(entry))
        result = c.output(dims, x.dtype)
        keeps_all = all(entry in (None, ..., Span()) for entry in self.subscript().entries)
        return result._replace(value=x.value) if keeps_all else result

    def routes(self, use: Use) -> Routes:
        lengths, to, routes = iter(use.input(0, self._axes_used())), 0, []
        for entry in self.entries_for(len(use.input())):
            if isinstance(entry, Span):
                length = next(lengths)
                start, stop, step = slice(
                    *(None if part is None else use.number(part) for part in entry)
                ).indices(length)
                routes.append(
                    Route(to) if (start, stop, step) == (0, length, 1) else Route(to, "moved", start, step)
                )
            elif entry is not None:
                position, length = use.number(entry), next(lengths)
                routes.append(Route(None, "moved", position + length * (position < 0)))
            to += entry is None or isinstance(entry, Span)
        return Routes([routes])


def _sliced(c: Check, dim: Dim, span: Span) -> Dim:
    if span == Span():
        return dim
    start, stop, step = (None if part is None else c.size(part) for part in span)
    if step == 0:
        c.error("slice", "the step of a slice can't be 0", option="at")
        return LOST
    return c.resized(dim, slice_length(dim.size, start, stop, step))


def _require_position(c: Check, x: Tensor, axis: int, dim: Dim, position: Size) -> None:
    if c.exceeds(position + 1, dim.size) or c.exceeds(-position, dim.size):
        axis -= len(x.dims) if x.rank is None else 0
        message = (
            f"{c.word('at')} picks position {position}, but axis {axis} of {x} has only {dim.size} entries"
        )
        c.error(
            "index-range", message, "positions count from 0, and -1 is the last", dims=(dim,), option="at"
        )

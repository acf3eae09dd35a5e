"""Reshaping: the same elements, under other axes."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.ir.fix import Fix
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor, spell


def merged(c: Check, dims: Sequence[Dim]) -> Dim:
    """One unnamed axis with all the elements of `dims`."""
    if len(dims) == 1:
        return dims[0]._replace(name=None) if dims[0].origin != "..." else c.derived(UNKNOWN, ())
    return c.derived(sizes.product(dim.size for dim in dims), dims)


def reshape(c: Check, x: Tensor, target: Sequence[Dim | None], fixes: Sequence[Fix] = ()) -> Dims:
    """`target`, checked against `x`. The one entry that may be None takes whatever is left."""
    fixed = [dim for dim in target if dim is not None]
    have, want = _cancel(x.dims, fixed)
    supply, demand = (sizes.product(dim.size for dim in dims) for dims in (have, want))
    shown = spell(-1 if dim is None else dim for dim in target)
    rest: Size = UNKNOWN
    if any(dim.doubtful for dim in have):
        return tuple(dim or LOST for dim in target)
    if len(fixed) < len(target):
        fits = c.divides(demand, supply)
        rest = sizes.floor_divide(supply, demand)
        detail = f"{supply} is not a multiple of {demand}"
    else:
        fits = c.equal(supply, demand)
        detail = f"that makes {demand} elements out of {supply}"
    if not fits:
        each = " for each of the rest" if len(have) < len(x.dims) and len(fixed) == len(target) else ""
        left = f", as {spell(have)} would become {spell(want)}" if each and have and want else ""
        c.error(
            "reshape", f"can't reshape {x} to {shown}: {detail}{left}", dims=have, fixes=fixes, option="shape"
        )
        return tuple(LOST if dim is None else dim._replace(doubtful=dim in want) for dim in target)
    free = have[0]._replace(name=None) if len(have) == 1 and have[0].size == rest != UNKNOWN else None
    return tuple(dim or free or c.derived(rest, have) for dim in target)


def _cancel(have: Sequence[Dim], want: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """Both without the axes that they have in common."""
    left, right = list(have), []
    for dim in want:
        known = dim.size is not UNKNOWN and dim.size != 0
        match = next((each for each in left if each is dim or (known and each.size == dim.size)), None)
        if match is None:
            right.append(dim)
        else:
            left.remove(match)
    return left, right


def per_sample(x: Tensor, target: Sequence[object]) -> Size | None:
    """The elements in each sample of `x`, if `target` looks meant to flatten them."""
    is_flattening = len(target) == 2 and len(x.dims) > 2 and target[0] in (-1, x.dims[0].size)
    return sizes.product(dim.size for dim in x.dims[1:]) if is_flattening else None

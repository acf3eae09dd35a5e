"""Where several shapes meet: broadcasting, and axes that must agree."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.check import LOST, Check
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import ANY, REST, UNRANKED, Dim, Dims, Tensor, rank_of, spell

INSERTED_ON_PURPOSE = ("axis", "shape", "pattern", "at")
"""The options of `new_axis`, `reshape`, `rearrange` and `index`. An axis of 1 from these is meant to broadcast."""


def broadcast(c: Check, *shapes: Dims, what: str = "") -> Dims:
    """NumPy's rule. `what` names the shapes in a message."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape is not result and shape:
            result = _broadcast_pair(c, result, shape, what) if result else shape
    return result


def broadcast_axis(c: Check, a: Dim, b: Dim, message: str) -> Dim:
    for one, other in (a, b), (b, a):
        if one.size == 1 and other.size != 1:
            if one.name and other.name and one.name != other.name:
                return c.same(a, b, message)
            return other._replace(name=other.name or one.name)
    return c.same(a, b, message, code="broadcast")


def _broadcast_pair(c: Check, a: Dims, b: Dims, what: str) -> Dims:
    alike = (x.size == y.size and x.name == y.name and not x.doubtful for x, y in zip(a, b))
    if len(a) == len(b) and rank_of(a) == rank_of(b) and all(alike):
        return a
    open_ended = [len(dims) - 1 for dims in (a, b) if rank_of(dims) is None]
    count = min(open_ended) if open_ended else max(len(a), len(b))
    merged, clash = [], f"{what}{spell(a)} and {spell(b)} don't broadcast"
    for back in range(1, count + 1):
        if back > len(a) or back > len(b):
            merged.append((a if back <= len(a) else b)[-back])
            continue
        x, y = a[-back], b[-back]
        axis = len(a) - back if rank_of(a) == rank_of(b) and not open_ended else -back
        merged.append(broadcast_axis(c, x, y, f"{clash}: axis {axis} is {x.size} against {y.size}"))
    if c.size_guessed and len(a) != len(b):  # the ranks may be what is wrong
        return UNRANKED
    return (*(UNRANKED if open_ended else ()), *reversed(merged))


def warn_of_outer_broadcast(c: Check, a: Tensor, b: Tensor) -> None:
    """`[n, 1]` against `[n]` gives `[n, n]`, which is rarely what was meant."""
    column, row = (a, b) if len(a.dims) > len(b.dims) else (b, a)
    if not row.rank or column.rank != row.rank + 1 or column.dims[-1].size != 1 or c.size_guessed:
        return
    one, last = column.dims[-1], row.dims[-1].size
    if [dim.size for dim in column.dims[:-1]] != [dim.size for dim in row.dims] or last in (1, UNKNOWN):
        return
    if one.option not in INSERTED_ON_PURPOSE and not one.doubtful:
        result = spell([*column.dims[:-1], last])
        message = f"{spell(column.dims)} against {spell(row.dims)} broadcasts to {result}"
        call = c.run.model.dialect.spell_call
        help = (
            f"drop the last axis of {column} with {call('squeeze', axes=(-1,))}; "
            f"if every pair is meant, make the other [1, {last}] with {call('new_axis', axis=-2)}"
        )
        c.warn("silent-broadcast", message, help, dims=(one,))


def warn_of_stretched_loss(c: Check, prediction: Tensor, target: Tensor, terms: Dims) -> None:
    """A loss is meant to have one term for each element, however an axis of 1 came to be there."""
    if rank_of(terms) is None or c.size_guessed or any(dim.size is UNKNOWN or dim.doubtful for dim in terms):
        return
    if all(x.rank is not None and _is_stretched(x.dims, terms) for x in (prediction, target)):
        column = max(prediction, target, key=lambda x: len(x.dims))
        message = (
            f"{prediction} against {target} broadcasts to {spell(terms)}, so the loss compares every pair"
        )
        help = f"drop the last axis of {column} with {c.run.model.dialect.spell_call('squeeze', axes=(-1,))}"
        is_a_column = column.dims[-1].size == 1
        c.warn(
            "silent-broadcast", message, help if is_a_column else None, dims=column.dims[-1:] * is_a_column
        )


def _is_stretched(dims: Dims, target: Dims) -> bool:
    own = [*[1] * (len(target) - len(dims)), *(dim.size for dim in dims)]
    return any(size == 1 != dim.size for size, dim in zip(own, target))


def broadcast_to(c: Check, dims: Dims, target: Dims, what: str) -> Dims:
    """Check that `dims` stretches to `target` without changing it. Gives `target`, with the names of both."""
    known, goal = [dim for dim in dims if dim is not REST], list(target)
    problem = f"{what} {spell(dims)} doesn't broadcast to {spell(target)}"
    if rank_of(target) is not None and len(known) > len(target):
        c.error("broadcast", f"{problem}: it has more axes")
        return target
    for back in range(1, min(len(known), len(goal) - (rank_of(target) is None)) + 1):
        x, y = known[-back], goal[-back]
        if x.size not in (1, UNKNOWN):
            detail = f"{problem}: axis {-back} is {x.size} against {y.size}"
            goal[-back] = c.same(y, x, detail, code="broadcast")
    return tuple(goal)


def require_shape(
    c: Check, what: str, x: Tensor, wanted: Sequence[Dim], why: str = "", help: str | None = None
) -> None:
    """Check that `x` has just the shape `wanted`."""
    message = f"{what} must be {spell(tuple(wanted))}{why and ' ' + why}, got {spell(x.dims)}"
    if x.rank == len(wanted):
        for got, dim in zip(x.dims, wanted):
            c.fits(got, dim, message, help)
    elif x.rank is not None:
        c.error("rank", message, help, rank_of=x)


def agree(c: Check, inputs: Sequence[Tensor], skip: int | None = None) -> list[Dim] | None:
    """The shape that `inputs` must all have, but for the axis `skip`. None if its rank is unknown."""
    ranked = [x for x in inputs if x.rank is not None]
    if not ranked or not same_rank(c, ranked):
        return None
    first, dims = ranked[0], list(ranked[0].dims)
    for x in ranked[1:]:
        for axis, dim in enumerate(x.dims):
            if axis == skip:
                dims[axis] = c.same(dims[axis], ANY._replace(name=dim.name), "")
                continue
            rule = "must be equal" if skip is None else f"may differ only on axis {skip}"
            message = f"{first} and {x} {rule}, but axis {axis} is {dims[axis].size} against {dim.size}"
            dims[axis] = c.same(dims[axis], dim, message)
    return dims


def same_rank(c: Check, inputs: Sequence[Tensor]) -> bool:
    odd = next((x for x in inputs if x.rank != inputs[0].rank), None)
    if odd is not None:
        c.error("rank", f"the inputs must have the same number of axes, got {listed(inputs)}", rank_of=odd)
    return odd is None


def concatenate(c: Check, inputs: Sequence[Tensor], axis: int | str) -> Dims | None:
    ranked = [x for x in inputs if x.rank is not None]
    if not ranked or not same_rank(c, ranked):
        return None
    named = next((x for x in ranked if any(dim.name == axis for dim in x.dims)), ranked[0])
    position = c.axis(named, axis)
    dims = None if position is None else agree(c, ranked, position)
    if position is None or dims is None:
        return None
    parts = [ANY if x.rank is None else x.dims[position] for x in inputs]
    joined = c.derived(sizes.total(part.size for part in parts), parts)
    dims[position] = joined._replace(name=dims[position].name)
    return tuple(dims)


def matmul(c: Check, a: Tensor, b: Tensor) -> Dims | None:
    """NumPy's batched rule."""
    for x, what in (a, "the first input"), (b, "the second input"):
        if x.rank == 0 and not c.rank(x, 1, what=what):
            return None
    if any(x.rank is None and len(x.dims) < 3 for x in (a, b)):  # it may be a vector
        return (REST, b.dims[-1]) if len(b.dims) - (b.rank is None) >= 2 else None
    inner_a, inner_b = a.dims[-1], b.dims[-min(2, len(b.dims))]
    message = (
        f"can't multiply {a} by {b}: the first has {inner_a.size} columns, the second {inner_b.size} rows"
    )
    inner = c.fits(inner_a, inner_b, message)
    rows, columns = a.dims[-2:-1], b.dims[-1:] if len(b.dims) > 1 else ()
    if inner.doubtful:  # a missing transpose would change these too
        rows, columns = (tuple(dim._replace(doubtful=True) for dim in dims) for dims in (rows, columns))
    dims = (*broadcast(c, a.dims[:-2], b.dims[:-2], what="the batch axes "), *rows, *columns)
    c.multiply_adds = sizes.product(dim.size for dim in dims) * inner.size
    return without_repeated_names(dims)


def without_repeated_names(dims: Sequence[Dim]) -> Dims:
    """An axis name must pick one axis, so a name that comes twice is dropped."""
    names = [dim.name for dim in dims]
    return tuple(dim._replace(name=None) if dim.name and names.count(dim.name) > 1 else dim for dim in dims)


def reduce(
    c: Check, x: Tensor, axes: Sequence[int | str] | None, keep: bool, option: str = "axes"
) -> Dims | None:
    """The shape once `axes` (None: all) are reduced."""
    if axes is None and not keep:
        return ()
    if x.rank == 0 and c.policy.scalars_have_an_axis and list(axes or ()) in ([0], [-1]):
        return ()
    positions = c.axes(x, range(len(x.dims)) if axes is None else axes, option)
    if positions is None:
        return None
    if keep:
        return tuple(c.resized(dim, 1) if i in positions else dim for i, dim in enumerate(x.dims))
    return tuple(dim for i, dim in enumerate(x.dims) if i not in positions)


def replaced(x: Tensor, position: int | None, dim: Dim) -> Dims | None:
    """The shape of `x` with one axis replaced. With no `position`, any axis may be the one."""
    if position is None:
        return None if x.rank is None else (LOST,) * x.rank
    return (*x.dims[:position], dim, *x.dims[position + 1 :])


def inserted(c: Check, x: Tensor, dims: Dims, axis: int, new: Dim) -> Dims | None:
    """`dims`, which have the rank of `x`, with `new` at position `axis` of the result."""
    if rank_of(dims) is None:
        position = len(dims) + axis + 1 if -len(dims) <= axis < 0 else None
    else:
        position = c.axis(x, axis, extra=1)
    return None if position is None else uniquely_named(c, (*dims[:position], new, *dims[position:]))


def uniquely_named(c: Check, dims: Sequence[Dim]) -> Dims:
    """`dims`, after reporting any name that two of them have."""
    unique = without_repeated_names(dims)
    twice = next((dim.name for dim, kept in zip(dims, unique) if dim.name != kept.name), None)
    if twice:
        c.error("axis-name", f"the result would have two axes named '{twice}'", "rename one of them first")
    return unique


def rising_axes(c: Check, x: Tensor, axes: Sequence[int | str]) -> list[int] | None:
    positions = c.axes(x, axes)
    if positions is not None and positions != sorted(positions):
        fix = c.fix(axes=tuple(sorted(positions)))
        c.error(
            "axis", f"{c.word('axes')} must be in rising order, got {spell(axes)}", option="axes", fixes=[fix]
        )
        return None
    return positions

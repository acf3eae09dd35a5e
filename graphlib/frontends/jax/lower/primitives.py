"""JAX's primitives in our ops."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from typing import Any

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.common.steps import with_our_ops
from modelviz.graphlib.frontends.jax.templates import dtype_of, shape_of, size_of
from modelviz.graphlib.frontends.jax.trace.data import Equation, Value
from modelviz.graphlib.ir.lowering import NoRule, Operand, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.subscript import Span, Subscript
from modelviz.graphlib.ops.unnamed import AlsoReads, Elementwise, Shaped

Rule = Callable[..., Operand | Sequence[Operand]]
"""Takes the equation, and an operand for each of its inputs."""

ON_EACH_ELEMENT: dict[str, Any] = dict(
    with_our_ops(
        "add= add_any=add sub=subtract mul=multiply div=divide neg=negate abs= sign= max= min= pow= atan2= exp= expm1= "
        "log= log1p= sqrt= rsqrt= cbrt= square= logistic=sigmoid tanh= sin= cos= tan= asin= acos= atan= sinh= cosh= "
        "asinh= acosh= atanh= erf= erfc= erf_inv= floor= ceil= real= imag= conj=conjugate eq=equal ne=not_equal "
        "lt=less le=less_equal gt=greater ge=greater_equal and=bitwise_and or=bitwise_or xor=bitwise_xor "
        "not=bitwise_not shift_left=left_shift shift_right_arithmetic=right_shift stop_gradient=stop_grad "
        "round= rem shift_right_logical exp2 is_finite lgamma digamma nextafter complex clamp eq_to lt_to le_to "
        "population_count clz igamma igammac bessel_i0e bessel_i1e"
    )
)
_OF_TRUTHS = {"and": ops.LogicalAnd, "or": ops.LogicalOr, "xor": ops.LogicalXor, "not": ops.LogicalNot}
REDUCTIONS: dict[str, Any] = dict(
    with_our_ops("reduce_sum=sum reduce_max= reduce_min= reduce_prod=product reduce_and=all reduce_or=any")
)
_CUMULATIVE: dict[str, Any] = dict(
    with_our_ops(
        "cumsum=cumulative_sum cumprod=cumulative_product cummax=cumulative_max cummin=cumulative_min"
    )
)
_WINDOWS: dict[str, Any] = dict(
    with_our_ops("reduce_window_sum=window_sum reduce_window_max=window_max reduce_window_min=window_min")
)
IDENTITIES = (
    *("mark", "carry", "copy", "name", "stage", "device_put", "sharding_constraint", "reshard", "pvary"),
    *("optimization_barrier", "reduce_precision"),
)
_ONLY_A_SHAPE = (
    *(
        "dynamic_update_slice",
        "scatter",
        "scatter-add",
        "scatter_add",
        "scatter-mul",
        "scatter-min",
        "scatter-max",
    ),
    *("dim_as_value", "random_bits", "bitcast_convert_type", "cumlogsumexp", "fft", "scan", "while", "cond"),
    *("unvmap_any", "unvmap_all", "unvmap_max", "select_if_vmap", "nonbatchable"),  # Equinox's
    *("psum", "pmax", "pmin", "axis_index", "select_and_scatter_add", "reduce_window", "empty"),
)
"""Our ops don't say what these compute, but a gradient passes through them and nothing about them can be wrong."""

RULES: dict[str, Rule] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def shaped(result: Value, given: Sequence[Operand], kept: Sequence[int | None] = ()) -> Step:
    """Some function of `given`. `kept` names, for the first axes of `result`, those of the first operand."""
    shape, dtype = shape_of(result.aval), dtype_of(result.aval.dtype) or "u32"
    arrays = tuple(each for each in given if each is not None and not isinstance(each, int | float))
    if not arrays:
        return Step(ops.Constant(shape, dtype), (), exact=False)
    kept = [*(kept if arrays[0] is given[0] else ()), *[None] * len(shape)][: len(shape)]
    return Step(ops.AsType(dtype), (Step(Shaped(shape, kept), arrays, exact=False),))


def _transposed(x: Operand, order: Sequence[int]) -> Operand:
    return x if list(order) == sorted(order) else Step(ops.Transpose(tuple(order)), (x,))


def _pairs(pairs: Sequence[Sequence[Any]]) -> tuple[tuple[Any, ...], ...]:
    return tuple(tuple(map(size_of, each)) for each in pairs)


@lowers(*_ONLY_A_SHAPE)
def _only_a_shape(e: Equation, *given: Operand) -> list[Step]:
    return [shaped(each, given) for each in e.outputs]


@lowers(*IDENTITIES)
def _identity(e: Equation, *given: Operand) -> Sequence[Operand]:
    return given


@lowers(*ON_EACH_ELEMENT)
def _on_each_element(e: Equation, *given: Operand) -> Step:
    dtype = dtype_of(e.inputs[0].aval.dtype) or ""
    kind = _OF_TRUTHS.get(e.name) if dtype == "bool" else None
    kind = kind or (ops.Quotient if e.name == "div" and dtype[:1] in "iu" else ON_EACH_ELEMENT[e.name])
    return (
        Step(kind(), given, exact=kind is not ops.Quotient)
        if kind
        else Step(Elementwise(), given, exact=False)
    )


@lowers("integer_pow")
def _power(e: Equation, x: Operand) -> Step:
    return Step(ops.Square(), (x,)) if e.params["y"] == 2 else Step(ops.Pow(), (x, e.params["y"]))


@lowers("select_n")
def _select(e: Equation, which: Operand, *cases: Operand) -> Step:
    if dtype_of(e.inputs[0].aval.dtype) == "bool" and len(cases) == 2:
        return Step(ops.Select(), (which, cases[1], cases[0]))
    return Step(Elementwise(), (*cases, which), exact=False)


@lowers("convert_element_type")
def _cast(e: Equation, x: Operand) -> Operand:
    old, new = (dtype_of(each.aval.dtype) for each in (e.inputs[0], e.outputs[0]))
    if new is None:
        raise NoRule
    if isinstance(x, int | float) and new[0] == "f":
        return float(x)
    return x if old == new else Step(ops.AsType(new), (x,))


@lowers("iota")
def _iota(e: Equation) -> Step:
    aval = e.outputs[0].aval
    return Step(ops.Iota(shape_of(aval), dtype_of(aval.dtype), e.params["dimension"]), ())


# Layout


@lowers("broadcast_in_dim")
def _broadcast(e: Equation, x: Operand) -> Operand:
    old, new, axes = shape_of(e.inputs[0].aval), shape_of(e.outputs[0].aval), e.params["broadcast_dimensions"]
    if isinstance(x, int | float):
        return Step(ops.Constant(new, dtype_of(e.outputs[0].aval.dtype) or "f32", x), ())
    if new != tuple(old[axes.index(at)] if at in axes else 1 for at in range(len(new))):
        return Step(ops.Broadcast(new, tuple(axes)), (x,))
    for at in (at for at in range(len(new)) if at not in axes):
        x = Step(ops.NewAxis(at), (x,))
    return x


@lowers("reshape")
def _reshape(e: Equation, x: Operand) -> Step:
    return Step(ops.Reshape(shape_of(e.outputs[0].aval)), (_transposed(x, e.params["dimensions"] or ()),))


@lowers("transpose")
def _transpose(e: Equation, x: Operand) -> Operand:
    return _transposed(x, e.params["permutation"])


@lowers("squeeze", "rev")
def _along_dimensions(e: Equation, x: Operand) -> Step:
    return Step((ops.Squeeze if e.name == "squeeze" else ops.Reverse)(tuple(e.params["dimensions"])), (x,))


@lowers("tile")
def _tile(e: Equation, x: Operand) -> Step:
    return Step(ops.Tile(tuple(map(size_of, e.params["reps"]))), (x,))


@lowers("concatenate")
def _concatenate(e: Equation, *parts: Operand) -> Step:
    return Step(ops.Concatenate(e.params["dimension"]), parts)


@lowers("stack")
def _stack(e: Equation, *parts: Operand) -> Step:
    return Step(ops.Stack(e.params["axis"]), parts)


@lowers("unstack")
def _unstack(e: Equation, x: Operand) -> list[Step]:
    before = [Span()] * e.params["axis"]
    return [Step(ops.Index(Subscript((*before, at))), (x,)) for at in range(len(e.outputs))]


@lowers("split")
def _split(e: Equation, x: Operand) -> list[Step]:
    op = ops.Split(tuple(map(size_of, e.params["sizes"])), e.params["axis"])
    return [Step(op, (x,), at) for at in range(len(e.outputs))]


@lowers("pad")
def _pad(e: Equation, x: Operand, value: Operand) -> Step:
    is_plain = isinstance(value, int | float)
    op = ops.Pad(_pairs(e.params["padding_config"]), value if isinstance(value, int | float) else 0.0)
    return Step(op, (x,), exact=is_plain)


# Indexing


@lowers("slice")
def _slice(e: Equation, x: Operand) -> Step:
    steps = e.params["strides"] or [1] * len(e.params["start_indices"])
    bounds = zip(e.params["start_indices"], e.params["limit_indices"], steps, e.inputs[0].aval.shape)
    spans = (
        Span() if (a, b, step) == (0, n, 1) else Span(*map(size_of, (a, b, step))) for a, b, step, n in bounds
    )
    return Step(ops.Index(Subscript(tuple(spans))), (x,))


@lowers("pick", "step")
def _pick(e: Equation, x: Operand) -> Step:
    return shaped(e.outputs[0], [x], range(1, len(e.inputs[0].aval.shape)))


@lowers("dynamic_slice")
def _dynamic_slice(e: Equation, *given: Operand) -> Step:
    pairs = enumerate(zip(e.inputs[0].aval.shape, e.outputs[0].aval.shape))
    return shaped(e.outputs[0], given, [at if old == new else None for at, (old, new) in pairs])


@lowers("gather")
def _gather(e: Equation, x: Operand, indices: Operand) -> Step:
    numbers, shape, result = e.params["dimension_numbers"], e.inputs[0].aval.shape, e.outputs[0]
    rank, (axis, *more) = len(result.aval.shape), numbers.start_index_map or (0, 0)
    whole = [at for at, size in enumerate(e.params["slice_sizes"]) if size == shape[at]]
    around = (*range(axis), *range(rank - len(shape) + axis + 1, rank))
    is_a_take = numbers.collapsed_slice_dims == (axis,) and {*whole, axis} == set(range(len(shape)))
    if is_a_take and not more and not numbers.operand_batching_dims and numbers.offset_dims == around:
        return Step(ops.Take(axis), (x, Step(ops.Squeeze((-1,)), (indices,))))
    sliced = [
        at
        for at in range(len(shape))
        if at not in (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    ]
    kept = {to: at for to, at in zip(numbers.offset_dims, sliced) if at in whole}
    others = [at for at in range(rank) if at not in numbers.offset_dims]
    kept |= {
        others[to]: at for to, at in zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims)
    }
    return shaped(result, [x, indices], list(map(kept.get, range(rank))))


# Along an axis


@lowers(*REDUCTIONS)
def _reduce(e: Equation, x: Operand) -> Operand:
    return Step(REDUCTIONS[e.name](tuple(e.params["axes"])), (x,)) if e.params["axes"] else x


@lowers("argmax", "argmin")
def _position(e: Equation, x: Operand) -> Step:
    return Step((ops.Argmax if e.name == "argmax" else ops.Argmin)(e.params["axes"][0]), (x,))


@lowers(*_CUMULATIVE)
def _cumulative(e: Equation, x: Operand) -> Step:
    options = {key: e.params[key] for key in ("axis", "reverse")}
    return Step(_CUMULATIVE[e.name](**options), (x,))


@lowers("top_k")
def _top_k(e: Equation, x: Operand) -> list[Step]:
    op = ops.TopK(size_of(e.params["k"]), e.params.get("axis", -1))
    return [Step(op, (x,), 0), Step(op, (x,), 1)]


@lowers("sort")
def _sort(e: Equation, *given: Operand) -> list[Step]:
    """The later operands are put in the order of the first."""
    axis = e.params["dimension"]
    order = Step(ops.Argsort(axis), given[:1], exact=e.params["num_keys"] == 1)
    return [Step(ops.Sort(axis), given[:1]), *(Step(ops.TakeAlongAxis(axis), (x, order)) for x in given[1:])]


@lowers(*_WINDOWS)
def _window(e: Equation, x: Operand) -> Step:
    options = {
        "window_dimensions": tuple(map(size_of, e.params["window_dimensions"])),
        "strides": tuple(map(size_of, e.params["window_strides"])),
        "padding": _pairs(e.params["padding"]),
        "window_dilations": tuple(e.params["window_dilation"]),
    }
    return Step(_WINDOWS[e.name](**options), (x,))


# Products


@lowers("dot_general")
def _product(e: Equation, a: Operand, b: Operand) -> Step:
    (summed_a, summed_b), (batch_a, batch_b) = e.params["dimension_numbers"]
    rank_a, rank_b = (len(each.aval.shape) for each in e.inputs)
    leading = tuple(range(rank_a - 2)) if rank_b > 2 else ()
    is_batched_alike = tuple(batch_a) == tuple(batch_b) == leading and rank_b <= max(len(leading) + 2, 2)
    if is_batched_alike and (*summed_a, *summed_b) == (rank_a - 1, max(rank_b - 2, 0)):
        return Step(ops.Matmul(), (a, b))
    first, met = string.ascii_letters[:rank_a], dict(zip((*summed_b, *batch_b), (*summed_a, *batch_a)))
    second = "".join(
        first[met[at]] if at in met else string.ascii_letters[rank_a + at] for at in range(rank_b)
    )
    free = [letter for letter in first + second if (first + second).count(letter) == 1]
    return Step(ops.Einsum(f"{first},{second}->{''.join([*(first[at] for at in batch_a), *free])}"), (a, b))


@lowers("conv_general_dilated")
def _convolution(e: Equation, x: Operand, kernel: Operand) -> Operand:
    if e.params["batch_group_count"] != 1:
        return shaped(e.outputs[0], [x, kernel])
    given, weights, result = e.params["dimension_numbers"]
    filters, _, *window = (shape_of(e.inputs[1].aval)[at] for at in weights)
    op: Op = ops.Conv(
        filters,
        tuple(window),
        strides=tuple(e.params["window_strides"]),
        padding=_pairs(e.params["padding"]),
        input_dilation=tuple(e.params["lhs_dilation"]),
        kernel_dilation=tuple(e.params["rhs_dilation"]),
        feature_group_size=e.params["feature_group_count"],
        channels="first",
        use_bias=False,
    )
    y = Step(AlsoReads(), (Step(op, (_transposed(x, given),), exact=False), kernel), exact=False)
    return _transposed(y, [result.index(at) for at in range(len(result))])


# Where a loop or a branch ends


@lowers("steps")
def _all_steps(e: Equation, *given: Operand) -> list[Step]:
    """Through the carry, each result may depend on every other."""
    return [
        shaped(
            y,
            [given[at], *given],
            [*[None] * (at >= e.params["carried"]), *range(len(e.inputs[at].aval.shape))],
        )
        for at, y in enumerate(e.outputs)
    ]


@lowers("either")
def _either(e: Equation, which: Operand, *results: Operand) -> list[Step]:
    count = len(e.outputs)
    return [Step(Elementwise(), (*results[at::count], which), exact=False) for at in range(count)]

"""JAX's primitives in NumPy. Every float is an f32. Any primitive that is missing here is left to JAX."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from importlib import import_module
from math import prod
from typing import Any

import numpy

from modelviz.graphlib.frontends.jax.lower.primitives import IDENTITIES
from modelviz.graphlib.frontends.jax.templates import is_float, is_key
from modelviz.graphlib.frontends.jax.trace.data import Call, Equation, Value
from modelviz.graphlib.frontends.jax.trace.flatten import Flattener

_SAME = (
    "add abs sign exp exp2 expm1 log log1p sqrt cbrt square tanh sin cos tan sinh cosh floor ceil real imag "
    "nextafter"
)
_RENAMED = (
    "add_any=add sub=subtract mul=multiply neg=negative max=maximum min=minimum pow=power rem=fmod round=rint "
    "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal and=bitwise_and or=bitwise_or "
    "xor=bitwise_xor not=invert is_finite=isfinite asin=arcsin acos=arccos atan=arctan atan2=arctan2 "
    "shift_left=left_shift shift_right_logical=right_shift shift_right_arithmetic=right_shift conj=conj "
    "stop_gradient=asarray convert_element_type=asarray"
)
_ON_EACH_ELEMENT: dict[str, Callable[..., Any]] = {
    **{name: getattr(numpy, name) for name in _SAME.split()},
    **{name: getattr(numpy, own) for name, _, own in (each.partition("=") for each in _RENAMED.split())},
    "div": lambda a, b: a / b if a.dtype.kind in "fc" else numpy.trunc(a / b),
    "rsqrt": lambda x: 1 / numpy.sqrt(x),
    "logistic": lambda x: 1 / (1 + numpy.exp(-x)),
    "clamp": lambda low, x, high: numpy.clip(x, low, high),
    "select_n": lambda which, *cases: (
        numpy.where(which, *cases[::-1]) if len(cases) == 2 else which.choose(cases)
    ),
    "erf": lambda x: import_module("scipy.special").erf(x),
    "erfc": lambda x: import_module("scipy.special").erfc(x),
    "erf_inv": lambda x: import_module("scipy.special").erfinv(x),
}
_AT_ONCE = 2**20
_MOST_TURNS = 4096
_TOO_LONG = f"a loop has more than {_MOST_TURNS:,} turns"
_COMBINE: dict[str, Any] = {
    "sum": numpy.add,
    "prod": numpy.multiply,
    "max": numpy.maximum,
    "min": numpy.minimum,
    "and": numpy.logical_and,
    "or": numpy.logical_or,
}


class Evaluator:
    def __init__(self, values: dict[Value, Any], seed: int = 0) -> None:
        self.values = values
        self._draws = numpy.random.default_rng(seed)

    def read(self, value: Value) -> Any:
        if value not in self.values:
            self.values[value] = as_numpy(value.constant, value.aval)
        return self.values[value]

    def run(self, equation: Equation) -> None:
        results = self._results(equation, list(map(self.read, equation.inputs)))
        for value, result in zip(equation.outputs, results):
            self.values[value] = as_numpy(result, value.aval)

    def _results(self, e: Equation, given: list[Any]) -> Sequence[Any]:
        name, params = e.name, e.params
        if name in IDENTITIES:
            return given
        if name in _ON_EACH_ELEMENT:
            return [_ON_EACH_ELEMENT[name](*given)]
        if name == "random_bits":  # no probe depends on which key it was
            aval = e.outputs[0].aval
            return [self._draws.integers(0, 2 ** params["bit_width"], aval.shape, aval.dtype)]
        if name.startswith("random_") and all(each.is_key for each in e.outputs):
            return [numpy.zeros(each.aval.shape) for each in e.outputs]
        if name in ("psum", "pmax", "pmin"):  # the named axes have one device
            return [
                _COMBINE[name[1:]].reduce(x, tuple(at for at in params["axes"] if isinstance(at, int)))
                for x in given
            ]
        if name == "scan":
            return self._scan(params, given, e.outputs)
        if name == "while":
            return self._while(params, given)
        if name == "cond":
            return self._nested(params["branches"][int(given[0])])(given[1:])
        if not e.outputs:  # it only prints
            return []
        if (results := _in_numpy(name, params, given, e.outputs[0].aval)) is not None:
            return results if isinstance(results, list) else [results]
        arrays = (numpy.asarray(x, each.aval.dtype) for x, each in zip(given, e.inputs))
        results = e.primitive.bind(*arrays, **params)
        return results if e.primitive.multiple_results else [results]

    def _nested(self, jaxpr: Any) -> Callable[[Sequence[Any]], list[Any]]:
        call, arguments = Call("", (), ()), [Value(each) for each in jaxpr.in_avals]
        results = Flattener().within(call, jaxpr, arguments)

        def run(given: Sequence[Any]) -> list[Any]:
            self.values.update(zip(arguments, given))
            for each in call.equations:
                self.run(each)
            return list(map(self.read, results))

        return run

    def _while(self, params: Mapping[str, Any], given: list[Any]) -> list[Any]:
        first, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        test, body, carry = (
            self._nested(params["cond_jaxpr"]),
            self._nested(params["body_jaxpr"]),
            given[fixed:],
        )
        for _ in range(_MOST_TURNS):
            (goes_on,) = test([*given[:first], *carry])
            if not goes_on.any():
                return carry
            results = body([*given[first:fixed], *carry])  # under `vmap`, each sample stops by itself
            carry = [
                numpy.where(_placed(goes_on, range(goes_on.ndim), x.ndim), y, x)
                for x, y in zip(carry, results)
            ]
        raise ValueError(_TOO_LONG)

    def _scan(self, params: Mapping[str, Any], given: list[Any], outputs: Sequence[Value]) -> list[Any]:
        if params["length"] > _MOST_TURNS:
            raise ValueError(_TOO_LONG)
        fixed, count, body = params["num_consts"], params["num_carry"], self._nested(params["jaxpr"])
        carry, stacked = given[fixed : fixed + count], [numpy.zeros(y.aval.shape) for y in outputs[count:]]
        for at in range(params["length"])[:: -1 if params["reverse"] else 1]:
            results = body([*given[:fixed], *carry, *(x[at] for x in given[fixed + count :])])
            carry = results[:count]
            for whole, step in zip(stacked, results[count:]):
                whole[at] = step
        return [*carry, *stacked]


def as_numpy(array: Any, aval: Any) -> Any:
    if is_key(aval):
        return numpy.zeros(aval.shape, numpy.uint32)
    return numpy.asarray(array, numpy.float32 if is_float(aval) and aval.dtype.kind != "c" else aval.dtype)


def constant_of(value: Value, most: int, seed: int | None = None) -> Any:
    """The elements of a value that hangs on no input, weight, random draw or size name. None for any other.

    With a `seed`, it may hang on random draws too.
    """
    needed: dict[Equation, None] = {}

    def is_known(each: Value, depth: int) -> bool:
        source, shape = each.source, each.aval.shape
        if (
            not all(isinstance(size, int) for size in shape)
            or prod(shape) > most
            or (each.is_key and seed is None)
            or depth > 100
        ):
            return False
        if source is None or source in needed:
            return source is not None or each.constant is not None
        if (
            source.primitive is None
            or source.name in ("dim_as_value", "while")
            or (source.name == "scan" and seed is None)
            or "call" in source.name
        ):
            return False
        if not all(is_known(x, depth + 1) for x in source.inputs):
            return False
        needed[source] = None
        return True

    if value.is_data or value.is_learned or not is_known(value, 0):
        return None
    evaluator = Evaluator({}, seed or 0)
    last_reader = {x: equation for equation in needed for x in equation.inputs}
    with numpy.errstate(all="ignore"):
        for equation in needed:
            evaluator.run(equation)
            for x in (each for each in equation.inputs if last_reader[each] is equation):
                evaluator.values.pop(x, None)
    return evaluator.read(value)


def _in_numpy(name: str, p: Mapping[str, Any], given: list[Any], result: Any) -> Any:
    x: Any = given[0] if given else None
    kind, _, how = name.rpartition("_")
    match name:
        case "integer_pow":
            return reduce(operator.mul, [x] * p["y"]) if 0 < p["y"] < 5 else x ** float(p["y"])
        case "iota":
            steps = numpy.arange(result.shape[p["dimension"]])
            return numpy.broadcast_to(_placed(steps, [p["dimension"]], result.ndim), result.shape)
        case "broadcast_in_dim":
            return numpy.broadcast_to(_placed(x, p["broadcast_dimensions"], result.ndim), result.shape)
        case "reshape" | "squeeze":
            return (x.transpose(p["dimensions"]) if name == "reshape" and p["dimensions"] else x).reshape(
                result.shape
            )
        case "transpose":
            return x.transpose(p["permutation"])
        case "rev":
            return numpy.flip(x, p["dimensions"])
        case "tile":
            return numpy.tile(x, p["reps"])
        case "concatenate":
            return numpy.concatenate(given, p["dimension"])
        case "stack":
            return numpy.stack(given, p["axis"])
        case "unstack":
            return list(numpy.moveaxis(x, p["axis"], 0))
        case "split":
            return numpy.split(x, numpy.cumsum(p["sizes"])[:-1], p["axis"])
        case "pick":
            return x[p["at"]]
        case "slice":
            return x[tuple(map(slice, p["start_indices"], p["limit_indices"], p["strides"] or [1] * x.ndim))]
        case "dynamic_slice":
            return x[_box(x, given[1:], result.shape)]
        case "dynamic_update_slice":
            x = x.copy()
            x[_box(x, given[2:], given[1].shape)] = given[1]
            return x
        case "pad":
            return _padded(x, given[1], p["padding_config"])
        case "gather":
            return _gathered(x, given[1], p["dimension_numbers"], p["slice_sizes"], result.shape)
        case "argmax" | "argmin":
            return getattr(x, name)(p["axes"][0])
        case "cumsum" | "cumprod" | "cummax" | "cummin" if not p["reverse"]:
            return _COMBINE[name[3:]].accumulate(x, p["axis"])
        case "bitcast_convert_type" if x.itemsize == result.dtype.itemsize:
            return x.copy().view(result.dtype)
        case "dot_general":
            return _product(x, given[1], *p["dimension_numbers"]).reshape(result.shape)
        case "conv_general_dilated" if p["batch_group_count"] == 1:
            return _convolved(x, given[1], p)
        case _ if kind == "reduce" and how in _COMBINE and x.size:
            return _COMBINE[how].reduce(x, tuple(p["axes"]))
        case _ if kind == "reduce_window" and how in _COMBINE:
            edges = [(*pair, step - 1) for pair, step in zip(p["padding"], p["base_dilation"])]
            x = _padded(x, {"sum": 0, "max": -numpy.inf, "min": numpy.inf}[how], edges)
            windows = _windows(x, p["window_dimensions"], p["window_strides"], p["window_dilation"])
            return _COMBINE[how].reduce(windows, tuple(range(x.ndim, 2 * x.ndim)))
    return None


def _placed(x: Any, axes: Sequence[int], rank: int) -> Any:
    """`x` with its axes at `axes`, among others of size 1."""
    return x.reshape([x.shape[list(axes).index(at)] if at in axes else 1 for at in range(rank)])


def _box(x: Any, starts: Sequence[Any], shape: Sequence[int]) -> tuple[slice, ...]:
    clamped = (min(max(int(start), 0), size - length) for start, size, length in zip(starts, x.shape, shape))
    return tuple(slice(start, start + length) for start, length in zip(clamped, shape))


def _padded(x: Any, value: Any, config: Sequence[Sequence[int]]) -> Any:
    spans = [max(size + (size - 1) * inner, 0) for size, (_, _, inner) in zip(x.shape, config)]
    y = numpy.full(
        [max(low, 0) + span + max(high, 0) for span, (low, high, _) in zip(spans, config)], value, x.dtype
    )
    y[
        tuple(
            slice(max(low, 0), max(low, 0) + span, inner + 1) for span, (low, _, inner) in zip(spans, config)
        )
    ] = x
    return y[tuple(slice(max(-low, 0), size + min(high, 0)) for size, (low, high, _) in zip(y.shape, config))]


def _gathered(x: Any, indices: Any, numbers: Any, lengths: Sequence[int], shape: Sequence[int]) -> Any:
    """An index that is out of range is clamped, even where JAX would fill in NaN: our made-up ids are to blame."""
    rank, offsets, index = len(shape), iter(numbers.offset_dims), []
    batch = [at for at in range(rank) if at not in numbers.offset_dims]
    for axis, (size, length) in enumerate(zip(x.shape, lengths)):
        at = 0
        if axis in numbers.start_index_map:
            at = _placed(
                indices[..., numbers.start_index_map.index(axis)].clip(0, size - length), batch, rank
            )
        if axis in numbers.operand_batching_dims:
            twin = numbers.start_indices_batching_dims[numbers.operand_batching_dims.index(axis)]
            at = _placed(numpy.arange(size), [batch[twin]], rank)
        elif axis not in numbers.collapsed_slice_dims:
            at = at + _placed(numpy.arange(length), [next(offsets)], rank)
        index.append(at)
    return numpy.broadcast_to(x[tuple(index)], shape)


def _product(a: Any, b: Any, summed: Sequence[Sequence[int]], batched: Sequence[Sequence[int]]) -> Any:
    def matrices(x: Any, side: int) -> Any:
        free = [at for at in range(x.ndim) if at not in (*summed[side], *batched[side])]
        groups = (batched[side], summed[side], free) if side else (batched[side], free, summed[side])
        return x.transpose([at for each in groups for at in each]).reshape(
            [prod(x.shape[at] for at in each) for each in groups]
        )

    left, right = matrices(a, 0), matrices(b, 1)
    if right.size <= _AT_ONCE or right.flags.forc:
        return left @ right
    count = max(
        _AT_ONCE // right.shape[1], 1
    )  # BLAS can't read rows that overlap, so they are copied in pieces
    return numpy.concatenate(
        [left @ right[..., at : at + count].copy("K") for at in range(0, right.shape[2], count)], 2
    )


def _windows(x: Any, window: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Any:
    """The axes of the result, and then those of one window."""
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilations)]
    views = numpy.lib.stride_tricks.sliding_window_view(x, spans)
    return views[tuple(slice(None, None, step) for step in (*strides, *dilations))]


def _convolved(x: Any, kernel: Any, p: Mapping[str, Any]) -> Any:
    given, weights, result = p["dimension_numbers"]
    x, kernel, groups = x.transpose(given), kernel.transpose(weights), p["feature_group_count"]
    x = _padded(
        x, 0, [(0, 0, 0), (0, 0, 0), *((*pair, n - 1) for pair, n in zip(p["padding"], p["lhs_dilation"]))]
    )
    windows = _windows(
        x, (1, *kernel.shape[1:]), (1, kernel.shape[1], *p["window_strides"]), (1, 1, *p["rhs_dilation"])
    )
    places = windows.shape[2 : x.ndim]
    patches = windows.reshape(len(x), groups, prod(places), -1)
    y = kernel.reshape(groups, len(kernel) // groups, -1) @ patches.swapaxes(2, 3)
    return y.reshape(len(x), len(kernel), *places).transpose(numpy.argsort(result))

"""Works out what one call gives, without weights.

Meta tensors give the shapes, but let faults through and lack some kernels. So the CPU has the last word: on
made-up tensors of the true shapes where those are small, and otherwise on tensors of one element.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from math import prod
from typing import Any, NamedTuple

import torch

from modelviz.graphlib.frontends.torch.faults import torch_errors
from modelviz.graphlib.frontends.torch.tensors import (
    CPU,
    FACTORIES,
    JOINS,
    RANDOM_FACTORIES,
    RANDOM_FILLS,
    SMALL,
    blank,
    blank_like,
    is_in_place,
    leaves,
    mapped,
    names,
    tensors_in,
)
from modelviz.graphlib.frontends.torch.trace.data import Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured
from modelviz.graphlib.frontends.torch.trace.provenance import Provenance
from modelviz.graphlib.frontends.torch.trace.quick import (
    axes_that_matter,
    keeps_its_rows,
    most_elements,
    plain_shape,
)

_CHEAP = 2**19
"""The most elements, in and out, of a call that is tried on the CPU as a matter of course."""
_AFFORDABLE = 2**24
"""The same for a call that meta tensors can't settle."""
_SHORT_AXIS = 8

VIEWS = names(
    "view view_as reshape reshape_as transpose swapaxes swapdims permute movedim moveaxis t T mT H mH expand "
    "expand_as broadcast_to broadcast_tensors unsqueeze squeeze unflatten flatten getitem narrow select split "
    "chunk unbind tensor_split contiguous detach data as_strided"
)
SHAPE_ONLY = names("zeros_like ones_like full_like new_zeros new_ones new_full new_tensor")
_NEVER_KNOWN = (RANDOM_FACTORIES | RANDOM_FILLS) | names(
    "rand_like randn_like randint_like empty_like new_empty new bernoulli multinomial poisson dropout "
    "gumbel_softmax grad"
)
_SIZED_BY_OPTIONS = re.compile(
    "new|repeat|tile|interpolate|upsample|adaptive|pad|fold|one_hot|fft|resize|grid"
)
_READS_ITS_INDICES = names("setitem index_put index_put_ masked_scatter masked_scatter_ ctc_loss")
_FINDS_NONZERO = names("nonzero argwhere where")
_NEEDS_DATA = re.compile(
    "meta tensor|'Meta' backend|Meta kernel|Meta tensors|device meta|data-independent|data-dependent|"
    "without output_size|on CPU|to be on cpu|CPU int64|fake impl",
    re.IGNORECASE,
)


class Outcome(NamedTuple):
    result: Any = None
    """With meta tensors. There may be one even with an error."""
    error: Exception | None = None
    is_certain: bool = False
    """The CPU ran it, and not only meta tensors."""
    is_guess: bool = False
    """Its sizes depend on the data."""
    guessed_axes: Collection[tuple[int, int]] = ()
    """Then which: each is an output's number and an axis of it. It is empty if other data gave the same sizes."""
    unchecked: str | None = None
    read_constants: bool = False
    """It may hang on the elements of its arguments, so it holds for this call alone."""


class Runner:
    def __init__(self) -> None:
        self._outcomes: dict[Hashable, Outcome] = {}
        self.provenance = Provenance()
        self.has_seen_a_long_run_end = False
        """Then the later runs are recorded in full from the start. See counting.py."""

    def run(self, call: Invocation) -> Outcome:
        is_repeatable = _picks_by_data(call) or not (call.name in VIEWS or is_in_place(call.name))
        key = _key(call) if is_repeatable else None
        outcome = self._outcomes.get(key)
        if outcome and not outcome.error:
            return Outcome(mapped(outcome.result, blank_like), *outcome[1:])
        outcome = outcome or _run(call)
        if outcome.error:  # its frames hold every tensor that was tried
            outcome.error.__traceback__ = outcome.error.__context__ = outcome.error.__cause__ = None
        is_by_constants = outcome.read_constants or (
            outcome.error and any(v.known is not None for v in call.values)
        )
        if key is not None and not is_by_constants:
            if key not in self._outcomes:
                self._outcomes[key] = outcome._replace(result=mapped(outcome.result, blank_like))
            return outcome._replace(result=mapped(outcome.result, blank_like))
        return outcome


def _picks_by_data(call: Invocation) -> bool:
    """`x[mask]` or `x[mask] = y`. Unlike other indexing, that gives no view, and it is slow to work out."""
    indices = leaves(call.args[1]) if call.name in ("getitem", "setitem") and len(call.values) > 1 else ()
    return any(isinstance(each, Value) and each.axes for each in indices) and all(
        each.known is None for each in indices if isinstance(each, Value)
    )


def constant_result(call: Invocation, result: Any) -> Any:
    """The real result, if it is small and follows from constants alone."""
    needed = call.values[1:] if call.name in SHAPE_ONLY else call.values
    if call.name in _NEVER_KNOWN or any(value.known is None for value in needed):
        return None
    if any(x.numel() > SMALL for x in tensors_in(result)):
        return None
    with suppress(Exception):  # the elements just stay unknown
        real = call.run(lambda value: _hollow(value) if value.known is None else value.known, real=True)
        return None if any(x.is_meta for x in tensors_in(real)) else real
    return None


def sample(value: Value) -> torch.Tensor:
    """A real tensor that most functions accept: indices are 0, masks are true, and the rest is a half."""
    if value.known is not None:
        copy: torch.Tensor = value.known.clone()
        return copy
    return _filled_like(value.meta)


def _filled(shape: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.full(tuple(shape), _element(dtype), dtype=dtype)


def _filled_like(meta: torch.Tensor) -> torch.Tensor:
    """With its order in memory. `full_like` of a meta tensor would import SymPy."""
    if meta.layout != torch.strided:
        return torch.full_like(meta, _element(meta.dtype), device=CPU)
    strides = meta.stride()
    order = sorted(range(meta.ndim), key=lambda axis: 0 if 0 in strides else -strides[axis])
    empty = torch.empty_permuted(meta.shape, order, dtype=meta.dtype, device=CPU)
    return empty.fill_(_element(meta.dtype))


def _element(dtype: torch.dtype) -> float:
    return 0.5 if dtype.is_floating_point else dtype == torch.bool


def _hollow(value: Value) -> torch.Tensor:
    return torch.zeros((), dtype=value.meta.dtype).expand(value.meta.shape)


def _described(item: Any) -> Any:
    if isinstance(item, Value):
        return item.meta.shape, item.meta.stride(), item.meta.dtype
    if isinstance(item, (list, tuple)):
        return tuple(map(_described, item))
    if isinstance(item, slice):
        return slice, *map(_described, (item.start, item.stop, item.step))
    return (int, int(item)) if isinstance(item, Measured) else (type(item), item)


def _key(call: Invocation) -> Hashable:
    if call.name in FACTORIES or "out" in call.kwargs or call.kwargs.get("inplace"):
        return None
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    key = call.function, _described(call.args), _described(list(call.kwargs.items())), autocast
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _elements(call: Invocation, result: Any = ()) -> int:
    return sum(x.numel() for x in (*(value.meta for value in call.values), *tensors_in(result)))


def _run(call: Invocation) -> Outcome:
    if call.name == "grouped_mm" and [value.rank for value in call.values[:2]] == [2, 3]:
        rows, weights = call.values[:2]  # the meta kernel wrongly demands bf16
        if rows.shape[1] == weights.shape[1]:
            return Outcome(blank((rows.shape[0], weights.shape[2]), rows.meta.dtype))
    if call.stem in ("setitem", "index_put") and len(call.args) > 2 and (error := _fault_in_the_index(call)):
        return Outcome(error=error)
    if call.name in JOINS and (rest := _without_empty_lists(call)):
        joined, dtype = _run(rest), reduce(torch.promote_types, [value.meta.dtype for value in call.values])
        return joined._replace(result=mapped(joined.result, lambda x: x.to(dtype)))
    if call.stem not in VIEWS and (outcome := _on_short_axes(call) or _on_the_cpu_alone(call)):
        return outcome
    try:
        shape = plain_shape(call)
        result = blank(shape, call.values[0].meta.dtype) if shape else call.run(lambda value: value.meta)
    except Exception as error:
        return _after_failure(call, error)._replace(
            read_constants=any(v.known is not None for v in call.values)
        )
    if call.stem in VIEWS or call.name in FACTORIES or not tensors_in(result):
        return Outcome(result, is_certain=True)
    if _elements(call, result) <= _CHEAP and call.name not in _READS_ITS_INDICES:
        try:
            real = call.run(sample, real=True)
        except Exception as error:
            is_fault = torch_errors.is_about_templates(error) or torch_errors.is_about_options(call, error)
            return Outcome(result, error if is_fault else None)
        return Outcome(mapped(real, blank_like), is_certain=True)
    small = Outcome() if call.name in _READS_ITS_INDICES else _on_a_small_copy(call, needs_data=False)
    return (
        Outcome(result, small.error)
        if small.error
        else _probed(call, result)._replace(is_certain=small.is_certain)
    )


def _without_empty_lists(call: Invocation) -> Invocation | None:
    """`cat` skips `torch.tensor([])`, with which a cache starts. Its meta kernel looks for `dim` in it."""
    given = call.args[0] if call.args and isinstance(call.args[0], list | tuple) else ()
    parts = [each for each in given if getattr(each, "shape", None) != (0,)]
    if not 0 < len(parts) < len(given):
        return None
    return replace(call, args=(parts, *call.args[1:]), values=[x for x in call.values if x.shape != (0,)])


def _on_short_axes(call: Invocation) -> Outcome | None:
    """A call that keeps its shape is tried with every axis that doesn't matter cut to two."""
    kept = axes_that_matter(call)
    if kept is None:
        return None
    x = call.values[0]
    if prod(size for at, size in enumerate(x.meta.shape) if at in kept) * 2**x.rank > _CHEAP:
        return None

    def shortened(value: Value) -> torch.Tensor:
        if kept and value is not x:  # a weight
            return sample(value)
        shape = [size if at in kept else min(size, 2) for at, size in enumerate(value.meta.shape)]
        return _filled(shape, value.meta.dtype)

    with suppress(Exception):  # then the usual way finds the fault
        first = shortened(x)
        real = call.run(lambda value: first if value is x else shortened(value), real=True)
        return Outcome(x.meta if real is first else blank(x.meta.shape, real.dtype), is_certain=True)
    return None


def _on_the_cpu_alone(call: Invocation) -> Outcome | None:
    """Of the faults, only a clash of sizes is left to it: after another, meta tensors may still give a result."""
    bound = most_elements(call)
    if bound is None:
        return None
    if bound + _elements(call) > _CHEAP:
        return _on_two_rows(call, bound) if keeps_its_rows(call) else None
    try:
        return Outcome(mapped(call.run(sample, real=True), blank_like), is_certain=True)
    except Exception as error:
        is_a_clash = re.search("cannot be multiplied|channels, but got|must match the size", str(error))
        return Outcome(error=error) if is_a_clash else None


def _on_two_rows(call: Invocation, bound: int) -> Outcome | None:
    x = call.values[0]
    rows, own = x.meta.shape[0], x.meta.numel()
    if rows <= 2 or 2 * (bound + own) // rows + _elements(call) - own > _CHEAP:
        return None
    with suppress(Exception):
        few = _filled((2, *x.meta.shape[1:]), x.meta.dtype)
        real = call.run(lambda value: few if value is x else sample(value), real=True)
        if real.is_contiguous():
            return Outcome(blank((rows, *real.shape[1:]), real.dtype), is_certain=True)
    return None


def _fault_in_the_index(call: Invocation) -> Exception | None:
    """Meta tensors don't check the tensors that say where to write. Reading from the same places does."""
    x, index = call.args[0], tuple(call.args[1]) if call.stem == "index_put" else call.args[1]
    indices = [each for each in leaves(index) if isinstance(each, Value)]
    if not indices:
        return None
    return _run(Invocation(torch.Tensor.__getitem__, "getitem", (x, index), {}, [x, *indices])).error


def _on_a_small_copy(call: Invocation, needs_data: bool) -> Outcome:
    """What the CPU says to a call that is too large for it, tried on smaller tensors.

    Sizes that are equal stay equal, and the others keep their order. That may break a sum or a product that the
    call needs. So a fault counts only if meta tensors, which check those, find none in the small call either.
    """
    if call.name.endswith("_cell"):  # PyTorch 2.6 crashes on weights that don't split into the gates
        return Outcome()
    given = {n for n in leaves((call.args, call.kwargs)) if isinstance(n, int)}
    is_attention = call.name == "multi_head_attention_forward" and len(call.args) > 3
    kept = {call.args[3], 3 * call.args[3]} if is_attention else set()  # its width is an argument too
    large = sorted({size for value in call.values for size in value.shape if size > _SHORT_AXIS} - kept)
    small = dict(zip(large, (n for n in count(_SHORT_AXIS + 1) if n not in given)))

    def shape_of(value: Value) -> list[int]:
        return [small.get(size, size) for size in value.shape]

    def elements() -> int:
        try:
            result = () if needs_data else call.run(lambda value: blank(shape_of(value), value.meta.dtype))
        except Exception:
            return _AFFORDABLE + 1
        return sum(x.numel() for x in tensors_in(result)) + sum(
            prod(shape_of(value)) for value in call.values
        )

    # Meta kernels are slow, so they are asked first only where the options may make the result large.
    if max(given, default=0) > _CHEAP or sum(prod(shape_of(value)) for value in call.values) > _AFFORDABLE:
        return Outcome()
    if _SIZED_BY_OPTIONS.search(call.name) and elements() > _CHEAP:
        return Outcome()
    try:
        call.run(lambda value: _filled(shape_of(value), value.meta.dtype), real=True)
    except Exception as error:
        if not _holds_at_full_size(call, error, given, large, needs_data) or elements() > _AFFORDABLE:
            return Outcome()
        quoted = set(re.findall(r"\b\d+\b", str(error)))
        meant = ", ".join(f"{n} for {size}" for size, n in small.items() if str(n) in quoted)
        return Outcome(
            error=RuntimeError(f"{torch_errors.gist(error)} (tried with {meant})") if meant else error
        )
    return Outcome(is_certain=True)


def _holds_at_full_size(
    call: Invocation, error: Exception, options: set[int], shrunk: Collection[int], needs_data: bool
) -> bool:
    """Of an exception from a small copy. `options` are the call's numbers, and `shrunk` the sizes that were cut."""
    may_be_the_shrinking = not options.isdisjoint(shrunk) or re.search(
        "divisible|multiple|groups", str(error)
    )
    if may_be_the_shrinking and torch_errors.code_of(error) not in torch_errors.SIZE_FREE:
        return False
    if needs_data:
        return _holds_for_any_data(call, error)
    is_unharmed = max(options, default=0) <= _SHORT_AXIS and all(
        x.meta.is_floating_point() for x in call.values
    )
    return torch_errors.is_about_templates(error) or (
        is_unharmed and torch_errors.is_about_options(call, error)
    )


def _holds_for_any_data(call: Invocation, error: Exception) -> bool:
    """Of an exception from a call that reads its elements, which we made up."""
    code = torch_errors.code_of(error)
    is_about_axes = code in ("broadcast", "rank") and call.name not in _READS_ITS_INDICES
    return code in torch_errors.SIZE_FREE or is_about_axes or "mask" in str(error)


def _probed(call: Invocation, result: Any) -> Outcome:
    """`result`, checked on tensors of one element for what doesn't depend on sizes: dtypes and axes."""
    if _SIZED_BY_OPTIONS.search(call.name) or call.name == "setitem":
        return Outcome(result)

    def shape_of(value: Value) -> list[int]:
        """A cell's weights keep a row for each gate: PyTorch 2.6 crashes without."""
        is_gated = call.name.endswith("_cell") and any(value is each for each in call.args[2:])
        rows = value.shape[0] // max(tensors_in(result)[0].shape[-1], 1) if is_gated else 1
        return [rows, *[1] * value.rank][: value.rank]

    try:
        tiny = call.run(lambda value: _filled(shape_of(value), value.meta.dtype), real=True)
    except Exception as error:
        is_fault = (
            torch_errors.is_about_templates(error) and torch_errors.code_of(error) in torch_errors.SIZE_FREE
        )
        if is_fault or not torch.is_autocast_enabled("cpu"):
            return Outcome(result, error if is_fault else None)
        tiny = blank((), torch.get_autocast_dtype("cpu")) if "conv" in call.name else result
    if isinstance(tiny, torch.Tensor) and isinstance(result, torch.Tensor):
        result = result.to(tiny.dtype)
    return Outcome(result)


def _after_failure(call: Invocation, error: Exception) -> Outcome:
    if lack := torch_errors.lack_behind(error):
        return Outcome(unchecked=lack)
    needs_data = isinstance(error, NotImplementedError) or bool(_NEEDS_DATA.search(str(error)))
    is_guess = needs_data and any(value.known is None for value in call.values)
    if needs_data:
        with suppress(Exception):
            result = call.run(partial(_real_if_index, is_counted=call.name in _FINDS_NONZERO))
            indices = [value for value in call.values if _is_index(value)]
            if all(value.known is not None for value in indices):
                return Outcome(mapped(result, blank_like))
            return _guess(call, result, _is_index)
    if torch.is_autocast_enabled("cpu"):
        with suppress(Exception):
            result = call.run(lambda v: v.meta.float() if v.meta.is_floating_point() else v.meta)
            return _probed(call, result)
    largest = max((n for n in leaves((call.args, call.kwargs)) if isinstance(n, int)), default=0)
    if call.stem not in VIEWS - {"getitem"} and max(_elements(call), largest) <= _AFFORDABLE:
        try:
            real = _on_any_data(call) if needs_data else call.run(sample, real=True)
            if is_guess:
                return _guess(call, real, lambda value: True)._replace(is_certain=True)
            return Outcome(mapped(real, blank_like), is_certain=True)
        except Exception as real_error:
            if not needs_data:
                return Outcome(error=real_error if torch_errors.is_about_templates(real_error) else error)
            if _holds_for_any_data(call, real_error):
                return Outcome(error=real_error)
    elif needs_data and (fault := _on_a_small_copy(call, needs_data=True).error):
        return Outcome(error=fault)
    if needs_data:
        return Outcome(unchecked=f"{call.name} can't run without data")
    return Outcome(error=error)


def _on_any_data(call: Invocation) -> Any:
    """A matrix that holds one number throughout is singular, so a solver gets one with a diagonal."""

    def regular(value: Value) -> torch.Tensor:
        x = _counts(value)
        return x + torch.eye(*x.shape[-2:]) if value.rank > 1 and x.is_floating_point() else x

    return call.run(regular if call.name == "lstsq" else _counts, real=True)


def _guess(call: Invocation, result: Any, is_real: Callable[[Value], bool]) -> Outcome:
    """`result`, with the axes whose sizes change when the made-up elements do."""
    shapes, guessed = [x.shape for x in tensors_in(result)], set[tuple[int, int]]()

    def other_elements(value: Value, period: int) -> Any:
        if not is_real(value) or value.known is not None:
            return sample(value) if is_real(value) else value.meta
        return (torch.arange(value.meta.numel()) % period).reshape(value.meta.shape).to(value.meta.dtype)

    for period in 1, 3:
        with suppress(Exception):  # PyTorch may refuse these elements, as indices or as counts
            again = tensors_in(call.run(partial(other_elements, period=period), real=True))
            for index, (shape, x) in enumerate(zip(shapes, again)):
                guessed |= {(index, at) for at, size in enumerate(shape) if x.shape[at : at + 1] != (size,)}
    return Outcome(mapped(result, blank_like), is_guess=True, guessed_axes=guessed)


def _is_index(value: Value) -> bool:
    meta = value.meta
    return not meta.is_floating_point() and not meta.is_complex() and meta.numel() <= _AFFORDABLE


def _real_if_index(value: Value, is_counted: bool) -> Any:
    """Among zeros `nonzero` would find nothing, and most code can't go on with nothing."""
    if not _is_index(value):
        return value.meta
    return _counts(value) if value.rank == 0 or is_counted else sample(value)


def _counts(value: Value) -> torch.Tensor:
    """As `sample`, with 1 for an integer, which may be a length or a number of repeats."""
    x = sample(value)
    return x.fill_(1) if value.known is None and not x.is_floating_point() else x

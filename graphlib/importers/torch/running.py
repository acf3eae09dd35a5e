"""Works out what one call gives, without weights.

Meta tensors give the shapes, but let faults through and lack some kernels. So the CPU has the last word: on
made-up tensors of the true shapes where those are small, and otherwise on tensors of one element.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from modelviz.graphlib.importers.torch import complaints
from modelviz.graphlib.importers.torch.invocation import Invocation
from modelviz.graphlib.importers.torch.record import Value
from modelviz.graphlib.importers.torch.tensors import (
    FACTORIES,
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

_CHEAP = 2**19
"""The most elements, in and out, of a call that is tried on the CPU as a matter of course."""
_AFFORDABLE = 2**24
"""The same for a call that meta tensors can't settle."""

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
    """The CPU ran the true shapes."""
    is_guess: bool = False
    """Its sizes depend on the data."""
    unchecked: str | None = None
    read_constants: bool = False
    """It may hang on the elements of its arguments, so it holds for this call alone."""


class Runner:
    def __init__(self) -> None:
        self._outcomes: dict[Hashable, Outcome] = {}

    def run(self, call: Invocation) -> Outcome:
        key = None if call.name in VIEWS or is_in_place(call.name) else _key(call)
        outcome = self._outcomes.get(key) or _run(call)
        if key is not None and not (outcome.error or outcome.is_guess or outcome.read_constants):
            self._outcomes[key] = outcome._replace(result=mapped(outcome.result, blank_like))
            return outcome._replace(result=mapped(outcome.result, blank_like))
        return outcome


def constant_result(call: Invocation, result: Any) -> Any:
    """The real result, if it is small and follows from constants alone."""
    tensors = tensors_in(result)
    if call.name in _NEVER_KNOWN or any(x.numel() > SMALL for x in tensors):
        return None
    needed = call.values[call.name in SHAPE_ONLY :]
    if any(value.known is None for value in needed):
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
    return _filled(value.meta.shape, value.meta.dtype)


def _filled(shape: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.full(tuple(shape), 0.5 if dtype.is_floating_point else dtype == torch.bool, dtype=dtype)


def _hollow(value: Value) -> torch.Tensor:
    return torch.zeros((), dtype=value.meta.dtype).expand(value.meta.shape)


def _key(call: Invocation) -> Hashable:
    def describe(item: Any) -> Any:
        if isinstance(item, Value):
            return item.meta.shape, item.meta.stride(), item.meta.dtype
        if isinstance(item, list | tuple):
            return tuple(map(describe, item))
        return type(item), item

    if call.name in FACTORIES or "out" in call.kwargs or call.kwargs.get("inplace"):
        return None
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    key = call.function, describe(call.args), describe(list(call.kwargs.items())), autocast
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
    try:
        result = call.run(lambda value: value.meta)
    except Exception as error:
        return _after_failure(call, error)._replace(
            read_constants=any(v.known is not None for v in call.values)
        )
    if call.stem in VIEWS or call.name in FACTORIES or call.name in RANDOM_FILLS or not tensors_in(result):
        return Outcome(result, is_certain=True)
    if _elements(call, result) <= _CHEAP and call.name not in _READS_ITS_INDICES:
        try:
            real = call.run(sample, real=True)
        except Exception as error:
            return Outcome(result, error if complaints.is_about_templates(error) else None)
        if [x.shape for x in tensors_in(real)] == [x.shape for x in tensors_in(result)]:
            return Outcome(mapped(real, blank_like), is_certain=True)
        return Outcome(result)
    return _probed(call, result)


def _probed(call: Invocation, result: Any) -> Outcome:
    """`result`, checked on tensors of one element for what doesn't depend on sizes: dtypes and axes."""
    if _SIZED_BY_OPTIONS.search(call.name) or call.name == "setitem":
        return Outcome(result)
    try:
        tiny = call.run(lambda value: _filled([1] * value.rank, value.meta.dtype), real=True)
    except Exception as error:
        is_fault = complaints.is_about_templates(error) and complaints.code_of(error) in complaints.SIZE_FREE
        if is_fault or not torch.is_autocast_enabled("cpu"):
            return Outcome(result, error if is_fault else None)
        tiny = blank((), torch.get_autocast_dtype("cpu")) if "conv" in call.name else result
    if isinstance(tiny, torch.Tensor) and isinstance(result, torch.Tensor):
        result = result.to(tiny.dtype)
    return Outcome(result)


def _after_failure(call: Invocation, error: Exception) -> Outcome:
    if lack := complaints.lack_behind(error):
        return Outcome(unchecked=lack)
    needs_data = isinstance(error, NotImplementedError) or bool(_NEEDS_DATA.search(str(error)))
    is_guess = needs_data and any(value.known is None for value in call.values)
    if needs_data:
        with suppress(Exception):
            result = call.run(_real_if_index)
            indices = [value for value in call.values if _is_index(value)]
            return Outcome(mapped(result, blank_like), is_guess=any(v.known is None for v in indices))
    if torch.is_autocast_enabled("cpu"):
        with suppress(Exception):
            result = call.run(lambda v: v.meta.float() if v.meta.is_floating_point() else v.meta)
            return _probed(call, result)
    largest = max((n for n in leaves((call.args, call.kwargs)) if isinstance(n, int)), default=0)
    if call.stem not in VIEWS - {"getitem"} and max(_elements(call), largest) <= _AFFORDABLE:
        try:
            real = call.run(_counts if needs_data else sample, real=True)
            return Outcome(mapped(real, blank_like), is_certain=True, is_guess=is_guess)
        except Exception as real_error:
            if not needs_data:
                return Outcome(error=real_error if complaints.is_about_templates(real_error) else error)
            if complaints.code_of(real_error) in complaints.SIZE_FREE or "mask" in str(real_error):
                return Outcome(error=real_error)
    if needs_data:
        return Outcome(unchecked=f"{call.name} can't run without data")
    return Outcome(error=error)


def _is_index(value: Value) -> bool:
    meta = value.meta
    return not meta.is_floating_point() and not meta.is_complex() and meta.numel() <= _AFFORDABLE


def _real_if_index(value: Value) -> Any:
    if not _is_index(value):
        return value.meta
    return _counts(value) if value.rank == 0 else sample(value)


def _counts(value: Value) -> torch.Tensor:
    """As `sample`, with 1 for an integer, which may be a length or a number of repeats."""
    x = sample(value)
    return x.fill_(1) if value.known is None and not x.is_floating_point() else x

"""Tells a fault of its own from the echo of an earlier one, and finds a shape to go on with.

The engine's ledger merges faults that have been reported. Here a failure is not reported at all: where a rule would go
on with `?`, a run must go on with a number, and PyTorch may refuse that number later.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from modelviz.graphlib.frontends.torch.tensors import blank, leaves, names, tensors_in
from modelviz.graphlib.frontends.torch.trace.data import Axis, Call, Finding, Trace, Value
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation
from modelviz.graphlib.frontends.torch.trace.measured import Measured

UNSURE = "its input hangs on an earlier fault or on the data"
_WITH_INDICES = names("topk kthvalue sort mode cummax cummin")


def is_echo(found: Finding, values: Sequence[Value], arguments: Any) -> bool:
    """Whether `found` might go away once the faults before it are mended, or with real data."""
    if found.dtype_of:
        return any(value.dtype_guessed for value in values)
    is_rank_guessed = any(value.rank_guessed for value in values)
    if found.rank_of:
        return is_rank_guessed
    tags = [axis for n in leaves(arguments) if isinstance(n, Measured) for axis in n.axes]
    if found.clash:
        a, b = found.clash
        if is_rank_guessed or a.doubtful or b.doubtful:
            return True
        return _is_disputed(a, b) or _is_disputed(b, a)
    evidence = () if found.code == "index-range" else found.axes  # the axis that is indexed counts too
    axes = [*(evidence or (axis for value in values for axis in value.axes)), *tags]
    return is_rank_guessed or any(each.doubtful or each.disputes for axis in axes for each in axis.ancestry())


def _is_disputed(got: Axis, wanted: Axis) -> bool:
    """Whether an earlier fault wanted the same change of a size that `got` is a multiple or a sum of."""
    return any(
        got.size * other == wanted.size * size or got.size - wanted.size == size - other
        for axis in got.ancestry()
        for size, other in axis.disputes
    )


def dispute(found: Finding) -> None:
    if found.clash:
        for got, wanted in found.axes, found.axes[::-1]:
            got.disputes += ((got.size, wanted.size),)


def take_back_what_differs(trace: Trace, other: Trace) -> None:
    """Take back the sizes and faults that change when the made-up elements do. `int(x)` loses its tag."""
    twins, has_another_rank = other.keyed(), False
    for key, call in trace.keyed().items():
        twin = twins.get(key)
        may_read_a_rank = has_another_rank and _is_an_exception(call)
        if call.errors and (may_read_a_rank or twin is None or _faults_of(twin) != _faults_of(call)):
            call.findings = [found for found in call.findings if found.severity != "error"]
            call.unchecked = UNSURE
        for value, again in zip(call.outputs, twin.outputs if twin else ()):
            has_another_rank |= value.rank != again.rank
            if value.rank == again.rank and value.shape != again.shape:
                pairs = zip(value.axes, again.shape)
                value.axes = tuple(a if a.size == n else Axis(a.size, call, doubtful=True) for a, n in pairs)


def _is_an_exception(call: Call) -> bool:
    """The inputs of such a node are only the latest results."""
    return call.kind == "forward" and not call.failure


def _faults_of(call: Call) -> list[object]:
    shapes = [] if _is_an_exception(call) else [value.shape for value in call.inputs]
    return [
        (
            found.code,
            [axis.size for axis in found.axes] or (None if found.dtype_of or found.rank_of else shapes),
        )
        for found in call.findings
    ]


def stand_in(call: Invocation, found: Finding | None, result: Any) -> tuple[Any, Sequence[Axis] | None, bool]:
    """What the failed call gives: meta tensors, the axes of the first if known, and whether shapes are guesses."""
    if found and found.stand_in is not None and call.name != "getitem":
        return _of_shape(call, [axis.size for axis in found.stand_in]), found.stand_in, found.rank_guessed
    is_about_a_dtype = bool(found and found.dtype_of)
    if tensors_in(result):
        return result, None, not is_about_a_dtype
    for attempt in _repairs(call, found) if found else ():
        with suppress(Exception):  # PyTorch refuses this too
            return attempt(), None, not is_about_a_dtype
    return _like_its_input(call), None, True


def _of_shape(call: Invocation, shape: Sequence[int]) -> Any:
    weights = [value for value in call.values if value.weight is not None]
    floats = [value for value in (*weights, *call.values) if value.meta.is_floating_point()]
    is_a_comparison = call.stem in ("eq", "ne", "lt", "le", "gt", "ge")
    x = blank(shape, torch.bool if is_a_comparison else (floats or call.values)[0].meta.dtype)
    if call.name == "multi_head_attention_forward":
        return x, blank((1, 1, 1), x.dtype)
    return (x, x.long()) if call.name.endswith("_with_indices") else x


def _repairs(call: Invocation, found: Finding) -> Iterator[Callable[[], Any]]:
    """The call with another dtype for the tensor at fault, or with the last axis in place of a wrong one."""

    def converted(dtype: torch.dtype, value: Value) -> Any:
        return value.meta.to(dtype) if value is found.dtype_of else value.meta

    if found.dtype_of:
        for dtype in torch.float32, torch.int64, torch.bool:
            yield partial(call.run, partial(converted, dtype))
    elif found.code == "axis":
        for number in leaves((call.args, call.kwargs)):
            if isinstance(number, int):
                yield partial(call.swapped(number, -1).run, lambda value: value.meta)


def _like_its_input(call: Invocation) -> Any:
    first = next((value for value in call.values if value.weight is None), None)
    guess = blank(first.shape, first.meta.dtype) if first else blank((1,), torch.float32)
    if call.name in _WITH_INDICES:
        return getattr(torch.return_types, call.name)((guess, guess.long()))
    parts = call.get(1, "split_size_or_sections") if call.name == "split" else None
    return (guess,) * len(parts) if isinstance(parts, list | tuple) else guess

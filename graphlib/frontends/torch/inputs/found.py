"""Finds the inputs for a module of a project: the user's, the project's own examples, or else by a search."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from torch import nn

from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.frontends.common.given_inputs import by_position
from modelviz.graphlib.frontends.common.request import POSITION, Request
from modelviz.graphlib.frontends.torch.forward_signature import Signature, entry_of, is_implemented
from modelviz.graphlib.frontends.torch.inputs import annotated
from modelviz.graphlib.frontends.torch.inputs.search import Search
from modelviz.graphlib.frontends.torch.inputs.seeds import BATCH
from modelviz.graphlib.frontends.torch.inputs.trial import Trial, Trials
from modelviz.graphlib.shapes.tensor import Tensor


class Found(NamedTuple):
    request: Request
    trial: Trial
    is_a_guess: bool
    is_the_models_fault: bool


def find_inputs(
    module: nn.Module, given: Request, examples: Sequence[Any], numbers: Mapping[str, Any]
) -> Found:
    """Each example has the `args` and `kwargs` of a call, and says whether it `is_a_guess`."""
    if not is_implemented(entry_of(module, "forward")):
        raise ModelvizError(f"it has no forward; name a method, as in {type(module).__name__}.METHOD")
    signature, search = Signature(module), Search(module, "forward", Request(), numbers)
    own = _as_far_as_it_takes(given, signature)
    if own.inputs and not Signature(module, own.values).missing(own.inputs):
        return Found(own, search.trials.make(own), False, True)
    failed, starts = None, []
    for request, is_a_guess in _from_the_project(module, signature, examples):
        for each in _with_a_batch(request), request:
            if not (trial := search.trials.make(each)).failure:
                return Found(_as_sure_as_it_is(each, search.trials), trial, is_a_guess, False)
        if not is_a_guess and trial.is_pytorchs:
            failed = failed or Found(request, trial, False, True)
        starts += [{**request.values, **_with_a_batch(request).inputs}] * all(
            "." not in name for name in request.inputs
        )
    request, trial, is_the_models_fault = search.run(starts)
    request = request if trial.failure else _as_sure_as_it_is(request, search.trials)
    return failed if failed and trial.failure else Found(request, trial, True, is_the_models_fault)


def _as_sure_as_it_is(request: Request, trials: Trials) -> Request:
    """We call the first axis the batch only if the module won't take it second. Rows of a matrix may be anything."""
    inputs = request.inputs
    swapped = {name: x._replace(dims=(*x.dims[1::-1], *x.dims[2:])) for name, x in inputs.items()}
    is_named = any(BATCH in x.dims for x in inputs.values())
    is_plain = all(x.dims.count(BATCH) < 2 for x in inputs.values()) and any(
        len(x.dims) > 2 for x in inputs.values()
    )
    if not is_named or (is_plain and trials.make(request._replace(inputs=swapped)).failure):
        return request
    unnamed = {
        name: x._replace(dims=tuple(dim._replace(name=None) for dim in x.dims)) for name, x in inputs.items()
    }
    return request._replace(inputs=unnamed)


def _as_far_as_it_takes(given: Request, signature: Signature) -> Request:
    def taken(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in parts.items() if name.partition(".")[0] in signature.names}

    return Request(taken(given.inputs), values=taken(given.values))


def _from_the_project(
    module: nn.Module, signature: Signature, examples: Sequence[Any]
) -> Iterator[tuple[Request, bool]]:
    calls = [(each.args, each.kwargs, each.is_a_guess) for each in examples]
    if (example := getattr(module, "example_input_array", None)) is not None:
        ordered = () if isinstance(example, dict) else example if isinstance(example, tuple) else [example]
        calls.append((ordered, example if isinstance(example, dict) else {}, False))
    for args, kwargs, is_a_guess in calls:
        with suppress(ModelvizError):  # the call doesn't fit this `forward`
            names = [*(signature.at_position(at) or "" for at in range(len(args))), *kwargs]
            request = _with_names(by_position([*args, *kwargs.values()]), names)
            Signature(module, request.values).check(request.inputs)
            if request.inputs:
                yield Request(request.inputs, values=request.values), is_a_guess
    declared = annotated.templates_for(module, signature, signature.missing({}), {})
    if declared and all(type(dim.size) is int for each in declared.values() for dim in each.dims):
        yield Request(declared), False


def _with_names(request: Request, names: Sequence[str]) -> Request:
    def renamed(parts: Mapping[str, Any]) -> dict[str, Any]:
        return {
            re.sub(rf"^{POSITION}(\d+)", lambda at: names[int(at[1])], key): each
            for key, each in parts.items()
        }

    inputs = renamed(request.inputs)
    return Request(
        inputs, values={key: each for key, each in renamed(request.values).items() if key not in inputs}
    )


def _with_a_batch(request: Request) -> Request:
    """An example's first axis is taken for the batch if every tensor has it, and one of 1 would hide a leak."""
    firsts = {x.dims[0].size if x.dims else None for x in request.inputs.values()}

    def batched(x: Tensor) -> Tensor:
        return x._replace(dims=(BATCH if x.dims[0].size == 1 else x.dims[0], *x.dims[1:]))

    if firsts != {1}:
        return request
    return request._replace(inputs={name: batched(x) for name, x in request.inputs.items()})

"""Finds an input that can never matter. Many modules take one only to fit an interface, so it takes a further sign."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from modelviz.graphlib.frontends.torch.trace.data import Call
from modelviz.graphlib.frontends.torch.training.authors import methods_of
from modelviz.graphlib.frontends.torch.training.traced import Placed, Traced, warning
from modelviz.graphlib.shapes import dtypes


def ignored_inputs(traced: Traced) -> Iterator[Placed]:
    """The code never names it, and takes another input of its kind twice: as `encode(a), encode(a)` does."""
    inputs = [call for call in traced.trace.calls if call.kind == "input"]
    idle = [call for call in inputs if call not in traced.read and call not in traced.alive]
    if not idle or not any(call.weights for call in traced.alive):
        return
    never_named = _arguments_never_named(traced.root)
    for call in (call for call in idle if call.id in never_named and "mask" not in call.id):
        twins = [each for each in inputs if each in traced.alive and _are_alike(each, call)]
        uses = next((uses for twin in twins if (uses := _repeated_uses(twin, traced))), None)
        if uses:
            message = f"the input {call.id} is never used, so no output depends on it"
            help = f"use it where another input is used twice; or, if it is not needed, call it _{call.id}"
            yield warning(
                uses[-1],
                "unused",
                message,
                help,
                (uses[-1].location, "another input is used again here"),
                at=call.location,
            )


def _arguments_never_named(module: object) -> set[str]:
    """Those that its `forward` requires. A leading underscore says that this is meant."""
    forward = next((each.tree for each in methods_of(module) if each.tree.name == "forward"), None)
    if forward is None:
        return set()
    named = {n.id for n in ast.walk(forward) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    required = forward.args.args[: len(forward.args.args) - len(forward.args.defaults)]
    return {each.arg for each in required if not each.arg.startswith("_")} - named


def _are_alike(one: Call, other: Call) -> bool:
    first, second = one.outputs[0], other.outputs[0]
    is_as_wide = first.shape[-1:] == second.shape[-1:] or first.dtype not in dtypes.INEXACT
    return (first.dtype, first.rank) == (second.dtype, second.rank) and first.rank > 1 and is_as_wide


def _repeated_uses(input: Call, traced: Traced) -> list[Call]:
    """The layers that take it, if one takes it twice, or two do. A skip connection is no second use."""
    layers = [call for call in traced.trace.calls if call.weights and input.outputs[0] in call.inputs]
    is_given_twice = any(
        len(set(each.values)) < len(each.values) for call in layers for each in call.invocations
    )
    return layers if len(layers) > 1 or is_given_twice else []

"""Layers that hold other layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.keras.rules import option_types
from modelviz.graphlib.frontends.keras.rules.base import (
    LAYERS,
    Layer,
    Outputs,
    notes,
    parameters_of,
    ranked,
    reads,
)
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.tensor import UNRANKED, Tensor


def _takes_one(layer: object) -> bool:
    """Whether `layer` can be applied to one tensor."""
    return isinstance(layer, Layer) and sum(each.needed for each in parameters_of(type(layer).rule)) == 1


def _apply(c: Check, layer: Layer, x: Tensor, prefix: str = "") -> Sequence[Tensor]:
    with layer.wrapped(c, prefix):
        outputs = layer.rule(c, [x] if parameters_of(type(layer).rule)[0].several else x)
    return [outputs] if isinstance(outputs, Tensor) else outputs


Inner: TypeAlias = Annotated[Layer, option_types.kind("a layer of one input", _takes_one)]
Inners: TypeAlias = Annotated[
    Sequence[Layer],
    option_types.kind(
        "layers of one input", lambda value: type(value) is list and all(map(_takes_one, value))
    ),
]


def one_step(c: Check, x: Tensor) -> Tensor:
    help = "a recurrent layer before it needs return_sequences=True"
    fits = ranked(c, x, 3, None, "[batch, time, ...]", help)
    return x._replace(dims=(x.dims[0], *x.dims[2:]) if fits else UNRANKED)


def all_steps(c: Check, x: Tensor, step: Tensor) -> Tensor:
    if (x.rank or 0) < 3 or not step.rank:
        return c.output(step.dims if step.rank is None else None, step.dtype)
    return c.output((step.dims[0], x.dims[1], *step.dims[1:]), step.dtype)


class _Wrapper(Layer):
    takes_structures = True

    layer: Inner

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.layer.family

    def describe(self) -> str:
        return notes(self.layer.kind, self.layer.describe())


@reads(LAYERS, "TimeDistributed")
class TimeDistributed(_Wrapper):
    def rule(self, c: Check, x: Tensor) -> Outputs:
        steps = _apply(c, self.layer, one_step(c, x))
        c.multiply_adds *= x.dims[1].size if (x.rank or 0) > 1 else sizes.UNKNOWN
        return [all_steps(c, x, step) for step in steps]


@reads(LAYERS, "SpectralNormalization")
class SpectralNormalization(_Wrapper):
    def rule(self, c: Check, x: Tensor) -> Outputs:
        outputs = _apply(c, self.layer, x)
        for kernel in c.params[:1]:
            c.param("vector_u", 1, *kernel.shape[-1:], trainable=False)
        return outputs


@reads(LAYERS, "Pipeline")
class Pipeline(Layer):
    takes_structures = True

    layers: Inners

    def describe(self) -> str:
        return notes(*(layer.kind for layer in self.layers[:4]), len(self.layers) > 4 and "...")

    def rule(self, c: Check, x: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = _apply(c, layer, x, f"{index}_")[0]
        return x

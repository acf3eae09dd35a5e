"""Layers that hold other layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, LayerCheck, notes, reads, takes_one
from modelviz.graphlib.frontends.keras.rules.option_types import kind
from modelviz.graphlib.shapes.sizes import UNKNOWN
from modelviz.graphlib.shapes.tensor import UNRANKED, Tensor

Inner: TypeAlias = Annotated[Layer, kind("a layer of one input", takes_one)]
Inners: TypeAlias = Annotated[
    Sequence[Layer],
    kind("layers of one input", lambda value: type(value) is list and all(map(takes_one, value))),
]


def one_step(c: Check, x: Tensor) -> Tensor:
    help = "a recurrent layer before it needs return_sequences=True"
    fits = c.rank(x, 3, layout="[batch, time, ...]", help=help)
    return x._replace(dims=(x.dims[0], *x.dims[2:]) if fits else UNRANKED)


def all_steps(c: Check, x: Tensor, step: Tensor) -> Tensor:
    if (x.rank or 0) < 3 or not step.rank:
        return c.output(step.dims if step.rank is None else None, step.dtype)
    return c.output((step.dims[0], x.dims[1], *step.dims[1:]), step.dtype)


def _wrapper_words(wrapper: Any) -> str:
    return notes(wrapper.layer.kind, wrapper.layer.describe())


@reads(LAYERS, "TimeDistributed", shows=_wrapper_words, takes_structures=True)
def time_distributed(c: LayerCheck, x: Tensor, *, layer: Inner) -> list[Tensor]:
    if layer.kind == "Dense" and (x.rank or 0) >= 3:  # it works on the last axis anyway
        return c.call_on(layer, x)
    steps = c.call_on(layer, one_step(c, x))
    c.multiply_adds *= x.dims[1].size if (x.rank or 0) > 1 else UNKNOWN
    return [all_steps(c, x, step) for step in steps]


@reads(LAYERS, "SpectralNormalization", shows=_wrapper_words, takes_structures=True, lowers=False)
def spectral_normalization(c: LayerCheck, x: Tensor, *, layer: Inner) -> list[Tensor]:
    outputs = c.call_on(layer, x)
    for kernel in c.params[:1]:
        last = -2 if layer.kind.endswith("Transpose") else -1  # Keras keeps that kernel's input axis last
        c.param("vector_u", 1, *kernel.shape[last:][:1], trainable=False)
    return outputs


def _pipeline_words(pipeline: Any) -> str:
    return notes(*(layer.kind for layer in pipeline.layers[:4]), len(pipeline.layers) > 4 and "...")


@reads(LAYERS, "Pipeline", shows=_pipeline_words, takes_structures=True)
def pipeline(c: LayerCheck, x: Tensor, *, layers: Inners) -> Tensor:
    for index, layer in enumerate(layers):
        x = c.call_on(layer, x, f"{index}_")[0]
    return x

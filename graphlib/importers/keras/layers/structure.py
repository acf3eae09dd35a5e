"""Layers that reshape, merge or wrap, and the nodes that stand at the edge of a nested model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, ClassVar, TypeAlias

from modelviz.graphlib import sizes
from modelviz.graphlib.check import LOST, Check
from modelviz.graphlib.dtypes import DType
from modelviz.graphlib.importers.keras import kinds
from modelviz.graphlib.importers.keras.kinds import Count, Integer, Integers, Shape
from modelviz.graphlib.importers.keras.layer import (
    LAYERS,
    Layer,
    Outputs,
    notes,
    parameters_of,
    ranked,
    reads,
)
from modelviz.graphlib.op import Family, Op, spell_option
from modelviz.graphlib.rules import reshaping, shapes
from modelviz.graphlib.tensor import ANY, UNRANKED, Dim, Dims, Tensor


def _takes_one(layer: object) -> bool:
    """Whether `layer` can be applied to one tensor."""
    return isinstance(layer, Layer) and sum(each.needed for each in parameters_of(type(layer).rule)) == 1


def _apply(c: Check, layer: Layer, x: Tensor, prefix: str = "") -> Sequence[Tensor]:
    with layer.wrapped(c, prefix):
        outputs = layer.rule(c, [x] if parameters_of(type(layer).rule)[0].several else x)
    return [outputs] if isinstance(outputs, Tensor) else outputs


Inner: TypeAlias = Annotated[Layer, kinds.kind("a layer of one input", _takes_one)]
Inners: TypeAlias = Annotated[
    Sequence[Layer],
    kinds.kind("layers of one input", lambda value: type(value) is list and all(map(_takes_one, value))),
]


def _batch(c: Check, x: Tensor) -> Dim:
    return x.dims[0] if c.rank(x, 1) else LOST if c.shaken else ANY


@reads(LAYERS, "Flatten")
class Flatten(Layer):
    family = "shape"

    def rule(self, c: Check, x: Tensor) -> Tensor:
        return c.output((_batch(c, x), reshaping.merged(c, x.dims[1:]) if x.rank else ANY), self.cast(x))


@reads(LAYERS, "Reshape")
class Reshape(Layer):
    family = "shape"

    target_shape: Shape

    def describe(self) -> str:
        return spell_option(self.target_shape)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        batch = _batch(c, x)
        example = x._replace(dims=x.dims[1:] if x.rank else UNRANKED)
        return c.output((batch, *reshaped(c, example, self.target_shape, "target_shape")), self.cast(x))


def reshaped(c: Check, x: Tensor, shape: Sequence[int | None], option: str) -> Dims:
    target = [None if size is None or size == -1 else c.dim(size, option) for size in shape]
    if shape.count(-1) > 1:
        c.error("bad-option", f"{option} may hold only one -1", "give the other sizes")
    if target.count(None) > 1:
        return tuple(dim or (LOST if c.shaken else ANY) for dim in target)
    return reshaping.reshape(c, x, target)


@reads(LAYERS, "Permute")
class Permute(Layer):
    family = "shape"

    dims: Integers

    def describe(self) -> str:
        return spell_option(self.dims)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        rank = len(self.dims) + 1
        if sorted(self.dims) != list(range(1, rank)):
            c.error("axis", f"dims must hold each of 1 to {rank - 1} once, got {spell_option(self.dims)}")
        elif ranked(c, x, rank, rank, f"for dims {spell_option(self.dims)}", "list every axis but the batch"):
            return c.output([x.dims[axis] for axis in (0, *self.dims)], self.cast(x))
        return c.output(None, self.cast(x))


@reads(LAYERS, "RepeatVector")
class RepeatVector(Layer):
    family = "shape"

    n: Count

    def describe(self) -> str:
        return str(self.n)

    def rule(self, c: Check, x: Tensor) -> Tensor:
        help = "flatten or pool it first; a recurrent layer before it needs return_sequences=False"
        batch, width = x.dims if ranked(c, x, 2, 2, "[batch, features]", help) else (LOST, LOST)
        return c.output((batch, c.dim(self.n, "n"), width), self.cast(x))


class _Merge(Layer):
    family: ClassVar[Family] = "arithmetic"

    def merged_dtype(self, c: Check, inputs: Sequence[Tensor]) -> DType:
        return c.policy.promote([x._replace(dtype=self.cast(x)) for x in inputs])

    def has_two(self, c: Check, inputs: Sequence[Tensor]) -> bool:
        if len(inputs) != 2:
            c.error("input-count", f"{self.kind} takes a list of 2 tensors, got {len(inputs)}")
        return len(inputs) == 2


@reads(LAYERS, "Add CustomScaleLayer", glyph="+")
@reads(LAYERS, "Subtract", glyph="−")
@reads(LAYERS, "Multiply", glyph="×")
@reads(LAYERS, "Average Maximum Minimum")
class Elementwise(_Merge):
    """The batch axes meet each other, and the rest broadcast, whatever the ranks."""

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        if self.kind == "Subtract":
            self.has_two(c, inputs)
        dtype = self.computed(c, *inputs) if self.kind == "Average" else self.merged_dtype(c, inputs)
        shaped = [x for x in inputs if x.rank != 0]
        if not shaped or any(x.rank is None for x in shaped):
            return c.output(None if shaped else (), dtype)
        rank = max(len(x.dims) for x in shaped)
        first, *others = ((x.dims[0], *[Dim(1)] * (rank - len(x.dims)), *x.dims[1:]) for x in shaped)
        dims = list(first)
        for x, other in zip(shaped[1:], others):
            for axis, (a, b) in enumerate(zip(dims, other)):
                message = f"can't merge {shaped[0]} with {x}: axis {axis} is {a.size} against {b.size}"
                if 1 in (a.size, b.size):
                    dims[axis] = shapes.broadcast_axis(c, a, b, message)
                else:
                    dims[axis] = c.same(a, b, message.__str__, _how_to_match(c, axis, rank), code="broadcast")
        return c.output(None if c.shaken and any(x.rank != rank for x in shaped) else dims, dtype)


def _how_to_match(c: Check, axis: int, rank: int) -> str:
    if axis == (1 if c.channels_first(None) else rank - 1):
        return (
            "give both branches the same filters or units, or project one with a Dense or a 1×1 convolution"
        )
    return 'give both branches the same strides and padding="same", or crop or pad one of them'


@reads(LAYERS, "Concatenate")
class Concatenate(_Merge):
    family = "shape"

    axis: Integer = -1

    def describe(self) -> str:
        return "" if self.axis == -1 else f"axis={self.axis}"

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        return c.output(shapes.concatenate(c, inputs, self.axis), self.merged_dtype(c, inputs))


@reads(LAYERS, "Dot")
class Dot(_Merge):
    axes: Integers

    def describe(self) -> str:
        return f"axes={spell_option(self.axes[0] if len(self.axes) == 1 else self.axes)}"

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> Tensor:
        dims = self._shape(c, *inputs) if self.has_two(c, inputs) else None
        return c.output(dims, self.merged_dtype(c, inputs))

    def _shape(self, c: Check, a: Tensor, b: Tensor) -> Dims | None:
        if len(self.axes) not in (1, 2):
            c.error("option-length", f"axes must be one axis or two, got {spell_option(self.axes)}")
        if c.shaken or not (c.rank(a, 2) and c.rank(b, 2)):
            return None
        i, j = c.axis(a, self.axes[0], "axes"), c.axis(b, self.axes[-1], "axes")
        if 0 in (i, j):
            c.error("axis", "axes can't name the batch axis")
        if not i or not j:
            return None
        message = f"axis {i} of {a} must equal axis {j} of {b}"
        inner = c.fits(a.dims[i], b.dims[j], message.__str__, "choose axes of equal size")
        free = (*a.dims[1:i], *a.dims[i + 1 :], *b.dims[1:j], *b.dims[j + 1 :])
        c.multiply_adds = sizes.product(dim.size for dim in (a.dims[0], inner, *free))
        return (a.dims[0], *(LOST if c.shaken else dim for dim in free), *[Dim(1)] * (not free))


def _one_step(c: Check, x: Tensor) -> Tensor:
    help = "a recurrent layer before it needs return_sequences=True"
    fits = ranked(c, x, 3, None, "[batch, time, ...]", help)
    return x._replace(dims=(x.dims[0], *x.dims[2:]) if fits else UNRANKED)


def _all_steps(c: Check, x: Tensor, step: Tensor) -> Tensor:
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
        steps = _apply(c, self.layer, _one_step(c, x))
        c.multiply_adds *= x.dims[1].size if (x.rank or 0) > 1 else sizes.UNKNOWN
        return [_all_steps(c, x, step) for step in steps]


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


class EachStep(Op):
    """Before a model that `TimeDistributed` applies."""

    kind = "TimeDistributed"
    family = "shape"

    def infer(self, c: Check, x: Tensor) -> Tensor:
        return c.output(_one_step(c, x).dims, x.dtype)


class JoinSteps(Op):
    """After such a model: its outputs get back the time axis of `x`."""

    kind = "TimeDistributed"
    family = "shape"

    def infer(self, c: Check, x: Tensor, *steps: Tensor) -> tuple[Tensor, ...]:
        return tuple(_all_steps(c, x, step) for step in steps)


class InnerInput(Op):
    """An input of a nested model. Keras casts what arrives, and adds or drops a last axis of 1."""

    kind = "InputLayer"
    family = "shape"
    least_inputs = 0
    declared: ClassVar[Tensor]
    strict: ClassVar[bool]
    """A Functional model refuses other sizes. A Sequential only hands them on."""

    def infer(self, c: Check, x: Tensor | None = None) -> Tensor:
        declared, dims = self.declared, UNRANKED if x is None else x.dims
        dtype = declared.dtype or (x.dtype if x else None)
        if x is not None and x.rank is None and declared.rank:
            return c.output((ANY, *declared.dims[1:]), dtype)
        if x is None or not x.rank or not declared.rank:
            return c.output(dims, dtype)
        if x.rank == declared.rank + 1 and dims[-1].size == 1:
            dims = dims[:-1]
        elif x.rank == declared.rank - 1 and declared.dims[-1].size == 1:
            dims = (*dims, Dim(1))
        problem = f"the nested model takes {declared}, but gets {x}"
        help = "build the nested model with an Input of the shape that arrives, or None where sizes may vary"
        if len(dims) != declared.rank:
            if not self.strict:
                return c.output(dims, dtype)
            c.error("rank", problem, help, rank_of=x)
            return c.output((LOST, *declared.dims[1:]), dtype)
        kept = [dims[0]]
        for got, wanted in zip(dims[1:], declared.dims[1:]):
            width = len(kept) == len(dims) - 1 and not isinstance(got.size, int)  # weights were built for it
            if isinstance(wanted.size, int) and (self.strict or width):
                got = c.same(got, wanted, problem.__str__, help)
            kept.append(got)
        return c.output(kept, dtype)


class Constant(Op):
    """An array that a call was given."""

    family = "input"
    template: ClassVar[Tensor]

    def infer(self, c: Check) -> Tensor:
        return c.output(self.template.dims, self.template.dtype)._replace(weak=self.template.weak)

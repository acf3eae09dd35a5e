"""The ways to say one call in our ops: as the layer or the function that it is, or else primitive by primitive."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy

from modelviz.graphlib import ops
from modelviz.graphlib.frontends.common.steps import with_our_ops
from modelviz.graphlib.frontends.jax.lower import faults, layers
from modelviz.graphlib.frontends.jax.lower.primitives import IDENTITIES, ON_EACH_ELEMENT, RULES, shaped
from modelviz.graphlib.frontends.jax.templates import dtype_of, is_float, shape_of, size_of, template_of
from modelviz.graphlib.frontends.jax.trace.data import Call, Equation, Value
from modelviz.graphlib.ir.lowering import Given, Lowering, NoRule, Operand, Step
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import Size
from modelviz.graphlib.shapes.tensor import Tensor

ACTIVATIONS: dict[str, Any] = dict(
    with_our_ops(
        "relu= relu6= gelu= silu= swish=silu elu= celu= selu= leaky_relu= softplus= soft_sign=softsign mish= "
        "log_sigmoid= hard_tanh= hard_sigmoid= hard_silu="
    )
)
_WITH_OPTIONS = ("elu", "celu", "leaky_relu")
"""We don't read the slope that these were given."""
LOSSES: dict[str, Any] = dict(
    with_our_ops(
        "softmax_cross_entropy=cross_entropy softmax_cross_entropy_with_integer_labels=cross_entropy "
        "safe_softmax_cross_entropy=cross_entropy sigmoid_binary_cross_entropy=binary_cross_entropy"
    )
)
_MOST_ELEMENTS = 4096


def unknown_primitives(call: Call) -> list[str]:
    computing = (each for each in call.equations if not all(value.is_key for value in each.outputs))
    return [each.name for each in computing if each.name not in RULES]


def doubtful_reshapes(call: Call) -> list[tuple[Tensor, Tensor]]:
    """JAX lets any reshape pass if a size has a name. These are the ones that may change the number of elements."""
    pairs = (
        (template_of(e.inputs[0].aval), template_of(e.outputs[0].aval))
        for e in call.equations
        if e.name == "reshape"
    )
    return [(old, new) for old, new in pairs if old.elements != new.elements]


def multiply_adds(call: Call) -> Size:
    turns = (size_of(block.turns) for block in call.blocks if block.turns not in (None, "?"))
    once = sizes.total(_cost(e.name, e.params, e.inputs, e.outputs) for e in call.equations)
    return once * sizes.product(turns)


def _cost(name: str, params: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> Size:
    if name == "dot_general":
        summed = [inputs[0].aval.shape[at] for at in params["dimension_numbers"][0][0]]
    elif name == "conv_general_dilated":
        summed = [inputs[1].aval.shape[at] for at in params["dimension_numbers"].rhs_spec[1:]]
    elif hasattr(inner := params.get("jaxpr"), "eqns"):
        costs = (_cost(each.primitive.name, each.params, each.invars, each.outvars) for each in inner.eqns)
        return size_of(params.get("length", 1)) * sizes.total(costs)
    else:
        return 0
    return sizes.product((*shape_of(outputs[0].aval), *map(size_of, summed)))


class Lowerer:
    def __init__(self, call: Call, slots: Sequence[Value]) -> None:
        """`slots` are the node's inputs."""
        self._call, self._slots = call, slots
        self._operands: dict[Value, Operand] = {value: Given(at) for at, value in enumerate(slots)}

    def lowerings(self, outputs: Sequence[Value]) -> Iterator[Lowering]:
        """The most telling first. The last says nothing but the shapes, and always holds."""
        call, given = self._call, list(map(Given, range(len(self._slots))))
        for way in self._as_a_whole, self._by_primitives:
            try:
                results = way(outputs)
            except NoRule:
                continue
            steps = [self._as_a_step(*each) for each in zip(results, outputs)]
            if call.has_custom_gradient and given:
                steps = [Step(ops.CustomGrad(), (each, *given), exact=False) for each in steps]
            yield steps
        first = self._slots[0].aval.shape if given else ()
        yield [
            shaped(y, given, [0] * (bool(call.module) and len(first) > 2 and first[:1] == y.aval.shape[:1]))
            for y in outputs
        ]

    def _as_a_step(self, result: Operand, value: Value) -> Step | Given:
        return result if isinstance(result, Step | Given) else self._constant(value, result)

    # As a whole

    def _as_a_whole(self, outputs: Sequence[Value]) -> Sequence[Operand]:
        call, note = self._call, self._call.note
        if note is None:
            if len(outputs) != 1:
                raise NoRule
            return [self._function(outputs[0])]
        given = [each for each in call.marked("in") if not each.is_key]
        if not given or list(call.marked("out"))[:1] != outputs[:1]:
            raise NoRule
        rank = len(given[0].aval.shape)
        op = (
            layers.op_of(note, rank) if note.module else faults.index_op(note.options["at"], rank - note.rank)
        )
        if op is None:
            raise NoRule
        return [self._layer(op, given), *(shaped(each, [self.operand(given[0])]) for each in outputs[1:])]

    def _layer(self, op: Op, given: Sequence[Value]) -> Operand:
        x, rank = self.operand(given[0]), len(given[0].aval.shape)
        if isinstance(op, ops.Attention):
            others = [each for each in given[1:] if is_float(each.aval) and len(each.aval.shape) == rank]
            if len(others) < len(given) - 1 or rank != 3:  # it has a mask, whose layout is not ours
                raise NoRule
            return Step(op, (x, *map(self.operand, others[:1])), exact=False)
        is_exact = self._is_exact(op)
        if isinstance(op, ops.Conv) and not is_exact:
            raise NoRule  # its primitives say what it pads with
        is_a_group_norm = isinstance(op, ops.GroupNorm) and op.channel_index == 0
        if is_a_group_norm or rank == len(getattr(op, "kernel_size", ())) + 1 > 1:  # ours need a batch
            op = op.with_options({"channel_index": 1} if is_a_group_norm else {})
            return Step(ops.Squeeze((0,)), (Step(op, (Step(ops.NewAxis(0), (x,)),), exact=is_exact),))
        return Step(op, (x,), exact=is_exact)

    def _is_exact(self, op: Op) -> bool:
        call = self._call
        if isinstance(op, ops.LayerNorm | ops.RmsNorm):  # ours have a scale, and only the first has an offset
            weights = [each for each in call.inputs if each.leaf and each.is_learned]
            return len(weights) == 1 + isinstance(op, ops.LayerNorm)
        if isinstance(op, ops.Conv):
            padding = getattr(call.module, "padding_mode", None) or call.module.padding
            return not isinstance(padding, str) or padding.upper() in ("SAME", "VALID", "ZEROS")
        return isinstance(op, ops.Dense | ops.Embedding | ops.Dropout | ops.Index)

    def _function(self, result: Value) -> Operand:
        call, name = self._call, self._call.name
        given = sorted(call.inputs, key=lambda each: (not is_float(each.aval), not each.is_learned))
        x, total = self.operand(given[0]) if given else None, call.first("reduce_sum")
        axes = tuple(total.params["axes"]) if total else ()
        if name in ("normal", "uniform") and not given and is_float(result.aval):
            kind = ops.RandomNormal if name == "normal" else ops.RandomUniform
            return Step(kind(shape_of(result.aval), dtype_of(result.aval.dtype)), (), exact=name == "normal")
        if name in LOSSES and len(given) == 2:
            is_binary = LOSSES[name] is ops.BinaryCrossEntropy
            options = {"from_logits": True} if is_binary else {"axis": -1}
            if not is_binary and axes != (len(given[0].aval.shape) - 1,):
                raise NoRule
            return Step(LOSSES[name](reduction="none", **options), (x, self.operand(given[1])))
        if len(given) != 1:
            raise NoRule
        if name in ACTIVATIONS:
            options = {"approximate": True} if name == "gelu" and call.first("tanh") else {}
            return Step(ACTIVATIONS[name](**options), (x,), exact=name not in _WITH_OPTIONS)
        if not total or total.inputs[0].aval.shape != given[0].aval.shape:
            raise NoRule
        if name in ("softmax", "log_softmax") and len(axes) == 1:
            return Step((ops.Softmax if name == "softmax" else ops.LogSoftmax)(axes[0]), (x,))
        reductions = {
            "mean": ops.Mean,
            "var": ops.Variance,
            "std": ops.StandardDeviation,
            "logsumexp": ops.Logsumexp,
        }
        if name in reductions:
            is_exact = name in ("mean", "logsumexp") and not call.first(
                "mul"
            )  # we read no `ddof` and no weights
            keeps = len(result.aval.shape) == len(given[0].aval.shape)
            return Step(reductions[name](axes, keeps), (x,), exact=is_exact)
        raise NoRule

    # Primitive by primitive

    def _by_primitives(self, outputs: Sequence[Value]) -> Sequence[Operand]:
        if self._call.module and layers.family_of(self._call.module) in ("attention", "recurrent"):
            raise NoRule  # its insides are the library's business, and would only be blamed on the user
        return list(map(self.operand, outputs))

    def operand(self, value: Value) -> Operand:
        if value not in self._operands:
            equation = value.source
            if equation is None or value.is_key or equation.call is not self._call:
                self._operands[value] = self._outside(value)
            elif equation.name in IDENTITIES:
                self._operands[value] = self.operand(equation.inputs[list(equation.outputs).index(value)])
            elif equation.name not in RULES:
                raise NoRule
            else:
                results: Any = RULES[equation.name](equation, *self._given_to(equation))
                is_one = isinstance(results, Step | Given) or not isinstance(results, Sequence)
                self._operands.update(zip(equation.outputs, [results] if is_one else results))
        return self._operands[value]

    def _given_to(self, equation: Equation) -> Iterator[Operand]:
        """Our ops broadcast as NumPy does, so they are given what the author wrote."""
        for value in equation.inputs:
            source = value.source
            if equation.name in (*ON_EACH_ELEMENT, "select_n") and source and source.call is self._call:
                rank, old = len(value.aval.shape), source.inputs[0].aval.shape if source.inputs else ()
                is_trailing = source.params.get("broadcast_dimensions") == tuple(range(rank - len(old), rank))
                is_the_only = value.aval.shape == equation.outputs[0].aval.shape and not any(
                    other.aval.shape == value.aval.shape
                    and not (other.source and other.source.name == source.name)
                    for other in equation.inputs
                )
                if source.name == "broadcast_in_dim" and is_trailing and not is_the_only:
                    value = source.inputs[0]
            yield self.operand(value)

    def _outside(self, value: Value) -> Operand:
        if value.leaf and value.leaf.role == "weight":
            return Step(ops.Param(shape_of(value.aval), dtype_of(value.aval.dtype)), ())
        if value.constant is None or value.is_key or dtype_of(value.aval.dtype) in (None, "c64", "c128"):
            return self._constant(value, None)
        if prod(value.aval.shape) > _MOST_ELEMENTS or not prod(value.aval.shape):
            return self._constant(value, None)
        array = numpy.asarray(value.constant)
        elements = (array.astype(float) if is_float(value.aval) else array).tolist()
        return self._constant(value, elements) if value.aval.shape else elements

    def _constant(self, value: Value, elements: Any) -> Step:
        shape = None if isinstance(elements, list) else shape_of(value.aval)
        dtype = dtype_of(getattr(value.aval, "dtype", None)) or "u32"
        return Step(ops.Constant(shape, dtype, elements), (), exact=elements is not None)

"""Losses. Each takes the prediction first and the target second."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Annotated, ClassVar, Literal

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Axis
from modelviz.graphlib.ir.ranges import ANY_VALUE, NOT_NEGATIVE, ZERO_TO_ONE, Range
from modelviz.graphlib.ir.routes import ACROSS, Routes, Use
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import require_indices, result_dtype
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.tensor import ANY, Dims, Tensor, spell


class _Loss(Op):
    family = "loss"
    dtype_rule = "real-float"

    _: KW_ONLY
    reduction: Annotated[
        Literal["mean", "sum", "batchmean", "none"],
        "How the terms become one number. `batchmean` is their sum over the batch size; `none` keeps them all.",
    ] = "mean"

    def _reduced(self, c: Check, terms: Dims | None, dtype: DType) -> Tensor:
        return c.output(terms if self.reduction == "none" else (), dtype)

    def routes(self, use: Use) -> Routes:
        return (
            use.broadcast()
            if self.reduction == "none"
            else Routes([[ACROSS] * len(shape or ()) for shape in use.inputs])
        )


class _OverClasses(_Loss):
    takes_probabilities: ClassVar[bool] = False

    axis: Annotated[Axis | None, "The axis of the classes; by default that of the model's channels."] = None
    _: KW_ONLY
    ignore_index: Annotated[int, "A class id that marks a target to leave out."] = -100

    def infer(self, c: Check, prediction: Tensor, target: Tensor) -> Tensor:
        dtype = result_dtype(c, prediction)
        if not c.rank(prediction, 1, what="prediction") or target.rank is None:
            may_widen = target.dtype in dtypes.INEXACT and target.dtype != dtype
            return self._reduced(c, None, None if may_widen else dtype)
        default = 1 if c.channels_first(None) and len(prediction.dims) > 1 else -1
        axis = c.axis(prediction, default if self.axis is None else self.axis)
        if axis is None:
            return self._reduced(c, None, dtype)
        ids = (*prediction.dims[:axis], *prediction.dims[axis + 1 :])
        wanted = prediction.dims if self.takes_probabilities and target.rank == prediction.rank else ids
        choices = f"class ids {spell(ids)}" + (" or probabilities" if self.takes_probabilities else "")
        message = f"for {prediction}, target must be {choices}, got {target}"
        if target.rank != len(wanted):
            c.error("rank", message, rank_of=target)
        for got, dim in zip(target.dims, wanted) if not c.size_guessed else ():
            c.fits(got, dim, message, fixes=[c.fix(axis=-1)])
        if wanted is ids and not c.size_guessed:
            require_indices(c, target, "class ids", "cross_entropy" if len(ids) < 2 else "cross_entropy_nd")
        elif not c.size_guessed:
            result_dtype(c, target, rule="probabilities")
            dtype = dtype and c.policy.promote([prediction._replace(dtype=dtype), target])
        return self._reduced(c, None if c.size_guessed else ids, dtype)

    def class_axis(self, use: Use) -> int:
        default = 1 if use.channels == "first" and len(use.input()) > 1 else -1
        return use.axis(default if self.axis is None else self.axis)

    def routes(self, use: Use) -> Routes:
        if self.reduction != "none":
            return super().routes(use)
        (scores,) = use._replace(inputs=use.inputs[:1]).reduced([self.class_axis(use)], False).inputs
        return Routes([scores, scores if len(use.input(1)) == len(scores) else use.kept(slot=1)])


class CrossEntropy(_OverClasses):
    """The cross-entropy of scores (logits) against class ids, or against probabilities of the same shape.

    >>> preview(CrossEntropy(), "f32[batch, 10]", "i32[batch]")
    f32[]
    """

    takes_probabilities = True

    _: KW_ONLY
    label_smoothing: Annotated[float, "The share of each target that is spread over all classes."] = 0.0

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return NOT_NEGATIVE if inputs[1].low >= 0 or use.input(1) != use.input(0) else ANY_VALUE


class NllLoss(_OverClasses):
    """The negative log-likelihood of class ids. It takes log-probabilities, as `log_softmax` gives them.

    >>> preview(NllLoss(), "f32[batch, 10]", "i32[batch]")
    f32[]
    """

    linear_in = "first"


class _Elementwise(_Loss):
    broadcasts_first: ClassVar[bool] = True
    """Whether a scalar is broadcast before the dtypes meet, and so counts as much as the other input."""
    sample: ClassVar[tuple[str, ...]] = ("f32[batch, 1]", "f32[batch, 1]")

    def infer(self, c: Check, prediction: Tensor, target: Tensor) -> Tensor:
        terms = shapes.broadcast(c, prediction.dims, target.dims)
        shapes.warn_of_stretched_loss(c, prediction, target, terms)
        operands = [prediction, target]
        if self.broadcasts_first:
            operands = [x._replace(dims=(ANY,), weak=False) for x in operands]
        return self._reduced(c, terms, self._dtype(c, *operands))

    def _dtype(self, c: Check, *operands: Tensor) -> DType:
        return result_dtype(c, *operands)


class MeanSquaredError(_Elementwise):
    """The mean squared difference."""

    bounds = NOT_NEGATIVE


class L1Loss(_Elementwise):
    """The mean absolute difference."""

    dtype_rule = "float"
    bounds = NOT_NEGATIVE

    def _dtype(self, c: Check, *operands: Tensor) -> DType:
        terms = operands[0]._replace(dtype=result_dtype(c, *operands, rule="distance"))
        if self.reduction == "none":
            return terms.dtype
        return result_dtype(c, terms, rule="accumulate" if self.reduction == "sum" else "mean")


class HuberLoss(_Elementwise):
    """Half the squared difference up to `delta`, and a straight line beyond it."""

    bounds = NOT_NEGATIVE

    delta: Annotated[float, "Where the loss turns from a square into a line."] = 1.0

    def _dtype(self, c: Check, *operands: Tensor) -> DType:
        """The target is converted to the prediction's dtype."""
        result_dtype(c, operands[1], rule="real-number")
        return result_dtype(c, operands[0])


class KlDivergence(_Elementwise):
    """How far the prediction, in log-probabilities, is from the target, in probabilities."""

    broadcasts_first = False
    sample = ("f32[batch, 10]", "f32[batch, 10]")

    _: KW_ONLY
    log_target: Annotated[bool, "Whether the target is in log-probabilities too."] = False


class BinaryCrossEntropy(_Loss):
    """The cross-entropy of one yes-or-no prediction for each element, against targets of the same shape."""

    sample = ("f32[batch, 1]", "f32[batch, 1]")

    _: KW_ONLY
    from_logits: Annotated[bool, "Whether the prediction is in logits, and not in probabilities."] = False

    def infer(self, c: Check, prediction: Tensor, target: Tensor) -> Tensor:
        terms = shapes.agree(c, [prediction, target])
        if self.from_logits and "logits" in c.policy.rules:  # the two may differ, and the target's is kept
            result_dtype(c, prediction)
            dtype = result_dtype(c, target, rule="logits")
        else:
            dtype = result_dtype(c, prediction, target)
        return self._reduced(c, None if terms is None else tuple(terms), dtype)

    def value_range(self, use: Use, *inputs: Range) -> Range:
        return NOT_NEGATIVE if all(map(ZERO_TO_ONE.holds, inputs[1])) else ANY_VALUE

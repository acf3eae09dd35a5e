"""Applies a policy's dtype rules."""

from __future__ import annotations

from collections.abc import Sequence

from modelviz.graphlib.base.wording import listed
from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.shapes import dtypes
from modelviz.graphlib.shapes.dtypes import DType
from modelviz.graphlib.shapes.policies.policy import Rule
from modelviz.graphlib.shapes.tensor import ANY, Tensor

_KINDS = {
    "bool": dtypes.BOOL,
    "integers": dtypes.INTEGERS,
    "floats": dtypes.FLOATS,
    "complex": dtypes.COMPLEX,
}
_ROLES: dict[str | None, str] = {
    "predicate": " as its condition",
    "probabilities": " as a target of the prediction's shape",
    "logits": " as its target",
}
"""For the rules that are about one input of several."""


def result_dtype(c: Check, *inputs: Tensor, weights: bool = False, rule: str | None = None) -> DType:
    """The dtype that the op gives for `inputs` and, if it has `weights`, for those.

    The policy's rule is the one called `rule` if it has one, then the op's own, then its family's.
    """
    rules, op = c.policy.rules, c.node.op
    chosen = rules.get(rule or "") or rules.get(op.kind) or rules[op.dtype_rule]
    dtype = _combine(c, chosen, inputs, weights)
    judged = [x.dtype for x in inputs] if chosen.each or chosen.mixing != "promote" else [dtype]
    if not chosen.accepts.issuperset(filter(None, judged)):
        refused = next(each for each in judged if each and each not in chosen.accepts)
        culprit = next((x for x in inputs if x.dtype == refused), inputs[0])
        usual = (*(x.dtype for x in inputs), c.param_dtype, "f32", c.policy.index_dtype, "bool")
        wanted = [each for each in usual if each in chosen.accepts]
        message = f"{c.word(op.kind)} takes {_describe(chosen.accepts, refused)}{_ROLES.get(rule, '')}, got {refused}"
        c.error("dtype", message, dtype_of=culprit, wanted=wanted[:1])
        dtype = _fallback(c, weights)
    if isinstance(chosen.gives, str):
        return chosen.gives
    return chosen.gives(dtype) if chosen.gives and dtype else dtype


def require_indices(c: Check, indices: Tensor, what: str = "indices", rule: str | None = None) -> None:
    accepted = c.policy.indices.get(rule or c.node.op.kind, dtypes.INTEGERS)
    if indices.dtype and indices.dtype not in accepted:
        needed = "integers" if indices.dtype not in dtypes.INTEGERS else listed(sorted(accepted), "or")
        message = f"{what} must be {needed}, got {indices.dtype}"
        c.error("index-dtype", message, dtype_of=indices, wanted=[c.policy.suggested_index])


def require_within(c: Check, indices: Tensor, count: object, what: str) -> None:
    """Check indices whose values are known against the `count` entries of `what`."""
    values = indices.value
    if values and isinstance(count, int):
        ends = (values[0], values[-1]) if isinstance(values, range) else values
        outside = [index for index in ends if isinstance(index, int) and not -count <= index < count]
        if outside:
            highest = max(outside, key=abs)
            message = f"the indices reach {highest}, but {what} has only {count} entries"
            fixes = [
                c.fix(**{key: abs(highest) + 1})
                for key in ("vocab_size", "classes")
                if hasattr(c.node.op, key)
            ]
            longest = [dim for dim in indices.dims if dim.size != 1][-1:]
            c.error("index-range", message, "use a shorter input or more entries", dims=longest, fixes=fixes)


def _combine(c: Check, rule: Rule, inputs: Sequence[Tensor], weights: bool) -> DType:
    if rule.mixing == "weights":
        return c.param_dtype
    first = inputs[0].dtype
    are_alike = len(inputs) == 1 or all(x.dtype == first for x in inputs)
    if rule.mixing == "input" or (are_alike and (not weights or first == c.param_dtype)):
        return first
    if rule.mixing == "promote":
        return c.policy.promote([*inputs, Tensor(c.param_dtype, (ANY,))] if weights else inputs)
    known = [x for x in inputs if x.dtype]
    if rule.mixing == "equal-or-half" and (not known or (first in dtypes.HALVES and c.param_dtype == "f32")):
        return first
    target = c.param_dtype if weights else known[0].dtype
    odd = next((x for x in known if x.dtype != target), None)
    if odd is None or odd.dtype not in rule.accepts:
        return target
    if weights:
        report_other_dtype_than_weights(c, odd, target)
    else:
        if odd.dtype == c.param_dtype:  # then the other is likelier the stray
            odd, target = known[0], odd.dtype
        message = f"the inputs must have one dtype, got {listed(x.dtype for x in known)}"
        c.error("dtype-mismatch", message, dtype_of=odd, wanted=[target])
    return _fallback(c, weights)


def report_other_dtype_than_weights(c: Check, x: Tensor, weights: DType, what: str = "the input") -> None:
    message = f"{what} is {x.dtype}, but the weights are {weights}"
    fixes = [c.fix(param_dtype=x.dtype)] if c.node.op.param_dtype else []
    c.error("dtype-mismatch", message, dtype_of=x, wanted=[weights], fixes=fixes)


def _fallback(c: Check, weights: bool) -> DType:
    """After a fault: the model's dtype for a layer with weights, unless the layer's own is in question."""
    return c.param_dtype if weights and c.param_dtype == c.run.model.param_dtype else None


def _describe(accepted: frozenset[str], refused: str) -> str:
    words: list[str] = []
    for word, kind in _KINDS.items():
        common = sorted(accepted & kind & {"bool", "u8", "i32", "i64", "f32", "f64", "c64", "c128"})
        words += common if refused in kind or len(accepted & kind) == 1 else [word] if common else []
    return listed(words, "or")

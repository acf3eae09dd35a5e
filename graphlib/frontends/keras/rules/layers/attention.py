"""Attention layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.frontends.keras.rules.base import LAYERS, Layer, notes, reads
from modelviz.graphlib.frontends.keras.rules.option_types import Count, Counts, Flag, Integers, Text
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.weights import require_divisor, weigh
from modelviz.graphlib.shapes import sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import UNRANKED, Dim, Dims, Tensor


class _Attention(Layer):
    family = "attention"
    flags = ("return_attention_scores", "use_causal_mask")
    return_attention_scores: ClassVar[bool] = False
    use_causal_mask: ClassVar[bool] = False

    def lined_up(self, c: Check, query: Tensor, value: Tensor, key: Tensor, least: int = 3) -> bool:
        """Whether all three have one known rank. Checks that each key has its value."""
        inputs = {"query": query, "value": value, "key": key}
        known = [c.rank(x, least, None, "[batch, sequence, features]", what) for what, x in inputs.items()]
        if not all(known) or not shapes.same_rank(c, list(inputs.values())):
            return False
        for a, b in zip(key.dims[1:-1], value.dims[1:-1]):
            c.fits(a, b, f"key {key} and value {value} must have the same length")
        return True

    def results(
        self, c: Check, inputs: Sequence[Tensor], output: Dims | None, scores: Dims | None
    ) -> list[Tensor]:
        dtype = self.computed(c, *inputs)
        return [c.output(dims, dtype) for dims in (output, scores)[: 1 + self.return_attention_scores]]


@reads(LAYERS, "MultiHeadAttention")
class MultiHeadAttention(_Attention):
    call = ("query", "value", "key")

    num_heads: Count
    key_dim: Count
    value_dim: Count | None = None
    use_bias: Flag = True
    use_gate: Flag = False
    output_shape: Counts | None = None
    attention_axes: Integers | None = None

    def describe(self) -> str:
        return notes(f"{self.num_heads} heads of {self.key_dim}", self.use_causal_mask and "causal")

    def rule(
        self,
        c: Check,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> list[Tensor]:
        key = key or value
        leading, last = query.split_last(1)
        width = tuple(c.dim(size, "output_shape") for size in self.output_shape or ()) or last
        heads, value_dim = self.num_heads, self.value_dim or self.key_dim
        projections = [("query_", query, heads, self.key_dim), ("key_", key, heads, self.key_dim)]
        projections += [
            ("value_", value, heads, value_dim),
            *[("gate_", query, heads, value_dim)] * self.use_gate,
        ]
        _project(c, projections, (heads, value_dim), leading, width, self.use_bias)
        scores = None
        if self.lined_up(c, query, value, key, least=2):
            scores = _scores(c, query, key, c.dim(heads, "num_heads"), self.attention_axes, attention_mask)
        c.multiply_adds += sizes.product(dim.size for dim in scores or UNRANKED) * (self.key_dim + value_dim)
        return self.results(c, [query, value, key], (*leading, *width), scores)


@reads(LAYERS, "GroupedQueryAttention GroupQueryAttention")
class GroupedQueryAttention(_Attention):
    call = ("query", "value", "key")

    head_dim: Count
    num_query_heads: Count
    num_key_value_heads: Count
    use_bias: Flag = True
    use_gate: Flag = False

    def describe(self) -> str:
        heads = f"{self.num_query_heads} heads of {self.head_dim}"
        return notes(heads, f"{self.num_key_value_heads} kv", self.use_causal_mask and "causal")

    def rule(
        self,
        c: Check,
        query: Tensor,
        value: Tensor,
        key: Tensor | None = None,
        attention_mask: Tensor | None = None,
    ) -> list[Tensor]:
        key = key or value
        heads = c.dim(self.num_query_heads, "num_query_heads")
        require_divisor(c, "num_key_value_heads", self.num_key_value_heads, heads, "query heads")
        wide, narrow = (self.num_query_heads, self.head_dim), (self.num_key_value_heads, self.head_dim)
        projections = [("query_", query, *wide), ("key_", key, *narrow), ("value_", value, *narrow)]
        projections += [("gate_", query, *wide)] * self.use_gate
        _project(c, projections, wide, *query.split_last(1), self.use_bias)
        scores = (
            _scores(c, query, key, heads, None, attention_mask)
            if self.lined_up(c, query, value, key)
            else None
        )
        c.multiply_adds += sizes.product(dim.size for dim in scores or UNRANKED) * 2 * self.head_dim
        return self.results(c, [query, value, key], query.dims, scores)


def _project(
    c: Check,
    projections: Sequence[tuple[str, Tensor, int, int]],
    inner: tuple[int, int],
    leading: Dims,
    width: Dims,
    use_bias: bool,
) -> None:
    """Declare the projections into heads, and the one from the `inner` axes to those of `width`."""
    work: Size = 0
    for prefix, x, heads, size in projections:
        weigh(c, (x.split_last(1)[1][0].size, heads, size), heads * size if use_bias else None, prefix)
        work += x.elements * heads * size
    output = tuple(dim.size for dim in width)
    weigh(c, (*inner, *output), sizes.product(output) if use_bias else None, "output_")
    c.multiply_adds = work + sizes.product((*inner, *output, *(dim.size for dim in leading)))


def _scores(
    c: Check, query: Tensor, key: Tensor, heads: Dim, axes: Sequence[int] | None, mask: Tensor | None
) -> Dims | None:
    """[batch axes, heads, query positions, key positions], against which `mask` is checked."""
    rank = len(query.dims)
    along = list(range(1, rank - 1)) if axes is None else c.axes(query, axes, "attention_axes")
    if along is None:
        return None
    pairs = [(query.dims[axis], key.dims[axis]) for axis in range(rank - 1) if axis not in along]
    message = f"query {query} and key {key} may differ only on the axes that are attended over"
    batch = [shapes.broadcast_axis(c, a, b, message) for a, b in pairs]
    places = [x.dims[axis] for x in (query, key) for axis in along]
    if mask is not None and mask.rank and not c.size_guessed:
        dims = list(mask.dims)
        while len(places) <= len(dims) < len(batch) + 1 + len(places):
            dims.insert(len(dims) - len(places), Dim(1))
        if len(dims) > len(places):
            shapes.broadcast_to(c, tuple(dims), (*batch, heads, *places), "attention_mask")
    return (*batch, heads, *places)


@reads(LAYERS, "Attention AdditiveAttention")
class Attention(_Attention):
    """Luong's and Bahdanau's attention, over a list of query, value and perhaps key."""

    use_scale: Flag
    score_mode: Text = "dot"

    def rule(self, c: Check, inputs: Sequence[Tensor]) -> list[Tensor]:
        if len(inputs) not in (2, 3):
            c.error(
                "input-count", f"{self.kind} takes [query, value] or [query, value, key], got {len(inputs)}"
            )
            return self.results(c, inputs, None, None)
        query, value, key = inputs[0], inputs[1], inputs[-1]
        (leading, (width,)), (_, (keys, key_width)) = query.split_last(1), key.split_last(2)
        additive = self.kind == "AdditiveAttention"
        if self.use_scale:
            c.param("scale", *[width.size] * additive)
        if self.score_mode == "concat":
            c.param("concat_score_weight")
        if not ((additive or self.score_mode == "concat") and 1 in (width.size, key_width.size)):
            message = f"query {query} and key {key} must have the same last size"
            c.fits(width, key_width, message, "project one of them with a Dense layer")
        if (
            not query.rank == value.rank == key.rank or (query.rank or 0) < 3
        ):  # what the product broadcasts to
            fits = query.rank == value.rank == key.rank == 2
            c.multiply_adds = UNKNOWN
            return self.results(c, inputs, (*leading, value.dims[-1]) if fits else None, None)
        self.lined_up(c, query, value, key)
        c.multiply_adds = sizes.product(dim.size for dim in (*leading, keys)) * (
            width.size + value.dims[-1].size
        )
        return self.results(c, inputs, (*leading, value.dims[-1]), (*leading, keys))

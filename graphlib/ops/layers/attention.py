"""Attention."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Annotated

from modelviz.graphlib.engine.check import Check
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.options.option_types import Count, Rate
from modelviz.graphlib.ir.ranges import ANY_VALUE, ZERO, Range, hull
from modelviz.graphlib.ir.routes import ACROSS, Route, Routes, Use, running
from modelviz.graphlib.rules import shapes
from modelviz.graphlib.rules.dtypes import result_dtype
from modelviz.graphlib.rules.weights import require_divisor, weigh
from modelviz.graphlib.shapes import dtypes, sizes
from modelviz.graphlib.shapes.sizes import UNKNOWN, Size
from modelviz.graphlib.shapes.tensor import Dim, Dims, Tensor


class Attention(Op):
    """Multi-head attention with its four projections. With no `context` it attends to `query` itself.

    The keys come from `context`, and so do the values, unless `value` is given.
    A mask is [batch, keys] or [batch, queries, keys], or broadcasts to [batch, heads, queries, keys].

    >>> preview(Attention(8, causal=True), "f32[batch, seq, 512]")
    f32[batch, seq, 512]
    """

    family = "attention"
    dtype_rule = "weights"

    heads: Annotated[Count, "The number of query heads."]
    _: KW_ONLY
    kv_heads: Annotated[Count | None, "The number of key and value heads; by default `heads`."] = None
    head_size: Annotated[Count | None, "The width of a head; by default the input's, divided by `heads`."] = (
        None
    )
    use_bias: Annotated[bool, "Whether the projections have biases."] = True
    causal: Annotated[bool, "Whether a position sees only those before it."] = False
    rotary: Annotated[bool, "Whether positions are encoded by rotation, which needs an even head size."] = (
        False
    )
    dropout: Annotated[Rate, "The share of the attention weights that is dropped in training."] = 0.0

    def describe(self) -> str:
        grouped = self.kv_heads not in (None, self.heads) and f"{self.kv_heads} kv"
        notes = f"{self.heads} heads", grouped, self.causal and "causal", self.rotary and "rotary"
        return ", ".join(note for note in notes if note)

    def infer(
        self,
        c: Check,
        query: Tensor,
        context: Tensor | None = None,
        mask: Tensor | None = None,
        value: Tensor | None = None,
    ) -> Tensor:
        sources = [query] if context is None else [query, context]
        least, layout = c.policy.least_dense_rank + 1, "[batch, sequence, features]"
        ranked = False not in [
            c.rank(x, least, None, layout, what) for x, what in zip(sources, ("query", "context"))
        ]
        (batch, (queries, width)), (other, (keys, context_width)) = (
            query.split_last(2),
            sources[-1].split_last(2),
        )
        if ranked and context is not None and shapes.same_rank(c, sources):
            for a, b in zip(batch, other):
                c.fits(a, b, f"the {c.word('context')}'s batch is {b}, but the query's is {a}")
        value_width = context_width
        if value is not None:
            value_width = value.split_last(1)[1][0]
            if ranked and shapes.same_rank(c, [query, value]):
                for what, a, b in zip([*["batch"] * len(other), "length"], (*other, keys), value.dims):
                    c.fits(a, b, f"the key's {what} is {a}, but the value's is {b}")
        heads = c.dim(self.heads, "heads")
        head_size = self._head_size(c, heads, width)
        kv_heads = c.size(self.kv_heads or self.heads)
        if not c.size_guessed:
            require_divisor(c, "kv_heads", kv_heads, heads, "heads")
        inner, narrow = heads.size * head_size, kv_heads * head_size
        projections = {
            "query_": (width.size, inner),
            "key_": (context_width.size, narrow),
            "value_": (value_width.size, narrow),
            "output_": (inner, width.size),
        }
        for prefix, kernel in projections.items():
            weigh(c, kernel, kernel[1] if self.use_bias else None, prefix)
        each = 2 * queries.size * inner * (width.size + keys.size)
        each += keys.size * (context_width.size + value_width.size) * narrow
        c.multiply_adds = each * sizes.product(dim.size for dim in batch)
        if mask is not None and ranked and not c.size_guessed:
            _check_mask(c, mask, batch, heads, queries, keys)
        sources += [] if value is None else [value]
        bias = [mask] if mask is not None and mask.dtype in dtypes.INEXACT else []  # added to the scores
        return c.output(query.dims, result_dtype(c, *sources, weights=True), [*sources, *bias])

    def _head_size(self, c: Check, heads: Dim, width: Dim) -> Size:
        if self.head_size is not None:
            size = c.dim(self.head_size, "head_size")
        elif require_divisor(c, "heads", heads.size, width, "features"):
            size = width._replace(size=sizes.floor_divide(width.size, heads.size))
        else:
            return UNKNOWN
        if self.rotary and not c.divides(2, size.size):
            message = f"rotary needs an even head size, got {size.size}"
            c.error("not-divisible", message, "change heads or head_size", dims=(size,), option="rotary")
        return size.size

    def routes(self, use: Use) -> Routes:
        last = len(use.input(0, 2)) - 1
        earlier = running(last - 1, use.input()[-2])
        routes = [
            use.kept({last: ACROSS}),
            [],
            _mask_routes(use, use.input(2, 1)) if use.is_given(2) else [],
            [],
        ]
        if not use.is_given(1):
            routes[0][-2] = earlier if self.causal else Route(last - 1, "across")
        for slot in filter(use.is_given, (1, 3)):
            routes[slot] = use.kept({last - 1: earlier if self.causal else ACROSS, last: ACROSS}, slot)
        return Routes(routes[: len(use.inputs)], {last: "features"})

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        """The queries, keys and values, and their mixture."""
        context = inputs[1] if len(inputs) > 1 and inputs[1] else output
        (batch, (queries, width)), (_, (keys, _)) = output.split_last(2), context.split_last(2)
        heads, kv_heads, head_size = (
            Dim(each if isinstance(each, Size) else UNKNOWN)
            for each in (self.heads, self.kv_heads or self.heads, self.head_size)
        )
        head_size = Dim(width.size // heads.size) if self.head_size is None else head_size
        query = Tensor(output.dtype, (*batch, heads, queries, head_size))
        key = Tensor(output.dtype, (*batch, kv_heads, keys, head_size))
        scaled = [query, key] if self.dropout else []
        return [query, query, key, key, *scaled, *_scores_kept(query, keys, self.dropout)]


def _check_mask(c: Check, mask: Tensor, batch: Dims, heads: Dim, queries: Dim, keys: Dim) -> None:
    """Judge `mask` by whichever of its three forms it is nearest to."""
    if mask.rank is None:
        return
    full = (*batch, heads, queries, keys)
    forms = [form for form in ((*batch, keys), (*batch, queries, keys)) if len(form) == mask.rank]

    def misfits(form: Dims) -> int:
        pairs = zip(reversed(mask.dims), reversed(form))
        return sum(a.size not in (1, UNKNOWN, b.size) and b.size is not UNKNOWN for a, b in pairs)

    shapes.broadcast_to(c, mask.dims, min([*forms, full], key=misfits), "the mask")


def _mask_routes(use: Use, mask: tuple[int, ...]) -> list[Route]:
    batch = use.shape[:-2]
    has_the_batch = all(size in (1, wanted) for size, wanted in zip(mask, batch))
    if has_the_batch and len(mask) - len(batch) in (1, 2):
        return [*(use.meeting(size, at) for at, size in enumerate(mask[:-1])), ACROSS]
    heads, queries = [ACROSS] * (len(mask) > 2), use.lined_up(mask[-2:-1], len(batch) + 1)
    return [*use.lined_up(mask[:-3], len(batch)), *heads, *queries, ACROSS]


def _scores_kept(mixture: Tensor, keys: Dim, dropout: float) -> list[Tensor]:
    """The CPU's fused kernel has no dropout. Without it, the weights are kept, and the mask, and their product."""
    return [mixture._replace(dims=(*mixture.split_last(1)[0], keys))] * (3 if dropout else 0)


class ScaledDotProductAttention(Op):
    """`softmax(query @ key.T) @ value`, with no parameters. The leading axes broadcast.

    >>> preview(ScaledDotProductAttention(), "f32[b, 8, n, 64]", "f32[b, 8, m, 64]", "f32[b, 8, m, 32]")
    f32[b, 8, n, 32]
    """

    family = "attention"
    dtype_rule = "real-float"
    saves = "both"

    causal: Annotated[bool, "Whether a position sees only those before it."] = False
    _: KW_ONLY
    scale: Annotated[float | None, "The factor on the scores; by default one over the root of the width."] = (
        None
    )
    dropout: Annotated[Rate, "The share of the attention weights that is dropped in training."] = 0.0

    def infer(
        self, c: Check, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        inputs = {"query": query, "key": key, "value": value}
        for what, x in inputs.items():
            c.rank(x, 2, None, "[..., sequence, features]", what)
        leading, ((queries, width), (keys, key_width), (values, value_width)) = zip(
            *(x.split_last(2) for x in inputs.values())
        )
        c.fits(width, key_width, f"query {query} and key {key} must have the same last size")
        keys = c.fits(keys, values, f"key {key} and value {value} must have the same length")
        batch = shapes.broadcast(c, *leading, what="the leading axes ")
        if mask is not None and not c.size_guessed:
            shapes.broadcast_to(c, mask.dims, (*batch, queries, keys), "the mask")
        scores = sizes.product(dim.size for dim in (*batch, queries, keys))
        c.multiply_adds = scores * (width.size + value_width.size)
        return c.output((*batch, queries, value_width), result_dtype(c, query, key, value))

    def routes(self, use: Use) -> Routes:
        query, key, value = (use.input(slot, 2) for slot in range(3))
        end = use.rank - 2
        keys = running(end, query[-2]) if self.causal else ACROSS
        routes = [
            [*use.lined_up(query[:-2], end), Route(end), ACROSS],
            [*use.lined_up(key[:-2], end), keys, ACROSS],
            [*use.lined_up(value[:-2], end), keys, Route(end + 1)],
        ]
        if use.is_given(3):
            routes.append([*use.lined_up(use.input(3, 1)[:-1], end + 1), ACROSS])
        return Routes(routes)

    def value_range(self, use: Use, *inputs: Range) -> Range:
        """A row that is all masked may give 0."""
        return ANY_VALUE if use.training and self.dropout else hull([inputs[2], ZERO])

    def scratch(self, inputs: Sequence[Tensor | None], output: Tensor) -> Sequence[Tensor]:
        return _scores_kept(output, (inputs[1] or output).split_last(2)[1][0], self.dropout)

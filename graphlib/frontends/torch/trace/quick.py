"""Tells the calls that can be settled without a meta kernel.

Most meta kernels are written in Python. They are slow, and the first of them imports SymPy.
"""

from __future__ import annotations

import re
from itertools import starmap, zip_longest
from math import prod

from torch.nn.functional import linear, scaled_dot_product_attention

from modelviz.graphlib.frontends.torch.tensors import leaves, names
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

BY_ELEMENT = names(
    "relu relu6 gelu silu elu selu mish leaky_relu hardswish hardsigmoid hardtanh softplus sigmoid tanh exp log sqrt "
    "rsqrt neg abs sin cos square reciprocal erf dropout dropout1d dropout2d"
)
_NO_LARGER = BY_ELEMENT | names("softmax log_softmax batch_norm layer_norm group_norm sum mean cat stack")
BROADCASTING = names("add sub mul div pow eq ne lt le gt ge")
_FLOATS = names("f16 bf16 f32 f64")
_WINDOWS = re.compile(r"(conv|max_pool|avg_pool)[123]d")


def keeps_its_rows(call: Invocation) -> bool:
    """Whether the result has a row for each row of the first tensor, and its other axes don't depend on how many."""
    x = call.values[0]
    if x is not call.get(0, "input") or x in call.values[1:] or x.rank < 2 or not x.meta.is_contiguous():
        return False
    if _WINDOWS.fullmatch(call.name):
        return bool(x.rank == int(call.name[-2]) + 2)
    return call.name in BY_ELEMENT or call.name in ("linear", "embedding", "batch_norm")


def axes_that_matter(call: Invocation) -> range | None:
    """For a call whose result has the shape of its first tensor, the axes whose sizes it may refuse."""
    x = call.get(0, "input")
    if not call.values or x is not call.values[0] or "out" in call.kwargs or x.known is not None:
        return None
    if not x.meta.is_floating_point() or not all(value.meta.is_contiguous() for value in call.values):
        return None
    if call.stem in BY_ELEMENT or call.stem in BROADCASTING:
        pairs = (zip_longest(reversed(each.meta.shape), reversed(x.meta.shape)) for each in call.values[1:])
        return (
            range(0) if all(own and size in (None, 1, own) for pair in pairs for size, own in pair) else None
        )
    if call.name in ("batch_norm", "group_norm"):
        return range(1, 2)
    if call.name == "layer_norm" and isinstance(last := call.get(1, "normalized_shape"), list | tuple):
        return range(x.rank - len(last), x.rank)
    return None


def most_elements(call: Invocation) -> int | None:
    """A bound on the size of the result, for common calls whose shapes never depend on the elements."""
    shapes = [[max(size, 1) for size in value.meta.shape] for value in call.values]
    if not shapes or "out" in call.kwargs or call.kwargs.get("inplace"):
        return None
    if call.name in _NO_LARGER:
        return sum(map(prod, shapes))
    if call.name in BROADCASTING:
        return prod(map(max, zip_longest(*map(reversed, shapes), fillvalue=1)))
    x, weight = (call.get(at, key) for at, key in enumerate(("input", "weight")))
    if x is not call.values[0] or not shapes[0]:
        return None
    table = shapes[1] if len(shapes) > 1 and weight is call.values[1] else []
    if call.name == "linear" and table:
        return prod(shapes[0][:-1]) * table[0]
    if call.name == "embedding" and table:
        return prod(shapes[0]) * table[-1]
    largest = max((abs(int(n)) for n in leaves((call.args, call.kwargs)) if isinstance(n, int)), default=0)
    if _WINDOWS.fullmatch(call.name):  # no padding is larger than the largest option
        count = int(call.name[-2])
        channels = table[0] if table else prod(shapes[0][-count - 1 : -count])
        return prod(shapes[0][: -count - 1]) * channels * prod(n + 2 * largest for n in shapes[0][-count:])
    if call.name.startswith(("adaptive_avg_pool", "adaptive_max_pool")):
        return prod(shapes[0]) * max(largest, 1) ** 3
    return None


def plain_shape(call: Invocation) -> tuple[int, ...] | None:
    """The shape of a linear layer's or an attention's result, where its arguments plainly fit together.

    Their meta kernels are the slowest, and would accept the call and give a contiguous tensor of the same dtype.
    """
    if call.function is not linear and call.function is not scaled_dot_product_attention:
        return None
    metas = [value.meta for value in call.values]
    if len(metas) < 2 or any(value is not call.get(at) for at, value in enumerate(call.values)):
        return None
    if call.values[0].dtype not in _FLOATS or not all(x.dtype == metas[0].dtype and x.numel() for x in metas):
        return None
    x, *others = (tuple(each.shape) for each in metas)
    if call.function is linear:
        weight, rest = others[0], call.args[len(metas) :]
        has_no_more = not call.kwargs and len(call.args) <= 3 and all(each is None for each in rest)
        fits = len(x) > 1 and weight[1:] == x[-1:] and others[1:] in ([], [weight[:1]])
        return (*x[:-1], weight[0]) if has_no_more and fits and metas[0].is_contiguous() else None
    if len(call.args) != 3 or len(metas) != 3 or not all(starmap(_is_a_plain_option, call.kwargs.items())):
        return None
    keys, values = others
    fits = len(x) == len(keys) > 2 and keys == values and (keys[:-2], keys[-1]) == (x[:-2], x[-1])
    return x if fits else None


def _is_a_plain_option(keyword: str, option: object) -> bool:
    if keyword == "is_causal":
        return isinstance(option, bool)
    if keyword in ("dropout_p", "scale") and isinstance(option, float):
        return 0 <= option < 1
    return keyword in ("attn_mask", "scale") and option is None

"""Finds the op that a model file names, or says what to write instead."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from unicodedata import normalize

from modelviz.graphlib import ops  # noqa: F401  (it fills OPS)
from modelviz.graphlib.base.wording import did_you_mean, is_slip, quote, suggesting
from modelviz.graphlib.ir.dialect import MODEL_FILE, Syntax
from modelviz.graphlib.ir.op import Op
from modelviz.graphlib.ir.registry import OPS

_SYNONYMS = {"nx": "custom", "layer": "custom", "identity": "linear", "swish": "silu"}

_ELSEWHERE = {
    "dense": "fc fullyconnected",
    "conv": "convolution",
    "conv_transpose": "deconv convdtranspose",
    "max_pool": "maxpooling",
    "avg_pool": "averagepooling avgpooling averagepool",
    "global_avg_pool": "globalaveragepooling globalaveragepool",
    "global_max_pool": "globalmaxpooling",
    "batch_norm": "batchnormalization",
    "layer_norm": "layernormalization",
    "group_norm": "groupnormalization",
    "attention": "multiheadattention selfattention mha",
    "scaled_dot_product_attention": "sdpa",
    "concatenate": "cat concat",
    "transpose": "permute",
    "reshape": "view",
    "new_axis": "unsqueeze expanddims",
    "broadcast": "expand broadcastto",
    "upsample": "upsampling interpolate",
    "pad": "zeropadding zeropad",
    "as_type": "cast to",
    "select": "where",
    "take": "indexselect",
    "take_along_axis": "takealongdim",
    "matmul": "bmm mm",
    "multiply": "mul",
    "subtract": "sub",
    "divide": "div",
    "negate": "neg negative",
    "clip": "clamp",
    "split": "chunk",
    "reverse": "flip",
    "iota": "arange",
    "param": "parameter",
    "stop_grad": "detach stopgradient",
    "cumulative_sum": "cumsum",
    "variance": "var",
    "standard_deviation": "std",
    "mean_squared_error": "mse mseloss",
    "cross_entropy": "crossentropyloss",
    "binary_cross_entropy": "bce bceloss bcewithlogitsloss binarycrossentropywithlogits",
    "kl_divergence": "kl kldiv kldivloss",
    "l1_loss": "mae meanabsoluteerror",
    "rnn": "simplernn",
    "drop_path": "stochasticdepth",
    "random_normal": "randn randnlike",
    "random_uniform": "rand randlike",
    "index": "getitem",
    "reduce_max": "amax",
    "reduce_min": "amin",
    "mean": "reducemean",
    "sum": "reducesum",
    "hard_silu": "hardswish",
}
"""What other libraries call our ops. Their defaults differ, so these get a message rather than a guess."""

_NOT_SLIPS = "addr conj crelu erfcx fftn ifftn ihfft irfftn long modf rfftn rrelu short sinc srelu"
"""Other libraries' ops that are one letter away from one of ours, and mean something else."""


def _squashed(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


@cache
def _by_squashed() -> dict[str, type[Op]]:
    return {_squashed(kind): cls for kind, cls in sorted(OPS.items())} | {
        k: OPS[v] for k, v in _SYNONYMS.items()
    }


def find_op(name: str) -> type[Op] | None:
    """The op called `name`, in any letter case and with or without underscores."""
    return OPS.get(name) or OPS.get(name.lower()) or _by_squashed().get(_squashed(name))


def _made_otherwise(syntax: Syntax) -> dict[str, str]:
    op = syntax.op
    return {
        "geglu": f"use {op('glu', activation='gelu')}",
        "reglu": f"use {op('glu', activation='relu')}",
        "swiglu": f"use {op('glu', activation='silu')}",
        "softmin": f"use {op('negate')}, and then use {op('softmax')}",
        "unflatten": f"use {op('reshape')}",
        "rope": f"use {op('attention', rotary=True)}",
        "moe": f"give the expert's layer {syntax.option('copies', 8)}, and choose among them with {op('top_k')}",
    }


def suggest_op(name: str, blocks: Collection[str] = (), syntax: Syntax = MODEL_FILE) -> str:
    """Help for a name that is no op."""
    if ":" in name:
        return f"put a space after the colon: {name.replace(':', ': ', 1)}"
    plain = _squashed(normalize("NFKC", name).rpartition(".")[2])
    for key in plain, re.sub(r"[123]d", "", plain):
        ours = next((kind for kind, others in _ELSEWHERE.items() if key in others.split()), None)
        if ours or key in _by_squashed():
            ours = ours or _by_squashed()[key].kind
            return suggesting(f"here it is called {quote(syntax.op(ours))}", name, [ours])
    if plain == "input":
        return "declare inputs under the top-level key inputs"
    if plain == "block":
        return "define the block under blocks, and use its name as the op"
    if recipe := _made_otherwise(syntax).get(plain):
        return recipe
    slips = [cls.kind for key, cls in _by_squashed().items() if is_slip(plain, key)]
    if hint := did_you_mean(name, blocks):
        return hint
    if slips and plain not in _NOT_SLIPS.split():
        return suggesting(f"did you mean {quote(syntax.op(slips[0]))}?", name, list(dict.fromkeys(slips)))
    return f"run 'modelviz ops' for the list, or describe it with the op {syntax.op('custom')}"

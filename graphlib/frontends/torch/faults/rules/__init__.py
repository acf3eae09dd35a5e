"""Our own reading of a call: what is wrong with it, how to mend it, and what shape to go on with.

A rule gives nothing for a call that it doesn't understand. PyTorch's own complaint then stands.
"""

from __future__ import annotations

from collections.abc import Callable

from modelviz.graphlib.frontends.torch.faults.rules import attention, layers, losses, shapes
from modelviz.graphlib.frontends.torch.tensors import leaves
from modelviz.graphlib.frontends.torch.trace.axis_lineage import CONV, JOINS, POOL, PRODUCTS
from modelviz.graphlib.frontends.torch.trace.data import Finding
from modelviz.graphlib.frontends.torch.trace.invocation import Invocation

_RULES: dict[str, Callable[[Invocation], Finding | None]] = {
    "linear": layers.linear,
    "embedding": layers.embedding,
    "layer_norm": layers.layer_norm,
    "rms_norm": layers.layer_norm,
    "batch_norm": layers.channel_norm,
    "instance_norm": layers.channel_norm,
    "group_norm": layers.channel_norm,
    "multi_head_attention_forward": attention.multi_head,
    "scaled_dot_product_attention": attention.dot_product,
    "cross_entropy": losses.classes,
    "nll_loss": losses.classes,
    **dict.fromkeys(losses.PAIRED, losses.paired),
    **dict.fromkeys(shapes.ELEMENTWISE, shapes.elementwise),
    **dict.fromkeys(PRODUCTS, shapes.product),
    **dict.fromkeys((*JOINS, "stack"), shapes.join),
    "view": shapes.reshape,
    "reshape": shapes.reshape,
    "index_select": shapes.index_select,
    "getitem": shapes.index,
    "setitem": shapes.index,
}


def fault_in(call: Invocation) -> Finding | None:
    rule = _RULES.get(call.stem)
    rule = layers.conv if CONV.fullmatch(call.name) else layers.pool if POOL.fullmatch(call.name) else rule
    if call.is_malformed and (
        None in leaves(call.kwargs.get("padding", 0)) or any(x.rank < 2 for x in call.values[:1])
    ):
        return None
    return rule(call) if rule else None

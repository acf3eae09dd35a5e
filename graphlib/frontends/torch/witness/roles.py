"""What each PyTorch function is to the probes, and the few facts about a call that they need."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import torch

from modelviz.graphlib.frontends.torch.tensors import CASTS, MOVES, READS, names, tensors_in
from modelviz.graphlib.ir.tape import Event, Role

_NAMES: dict[Role, frozenset[str]] = {
    "move": CASTS
    | MOVES
    | names(
        "view view_as reshape reshape_as transpose permute t T mT contiguous flatten unflatten squeeze unsqueeze "
        "expand expand_as broadcast_to repeat repeat_interleave tile split split_with_sizes tensor_split chunk "
        "unbind narrow select getitem setitem copy clone roll flip movedim moveaxis swapaxes swapdims detach data "
        "dropout dropout1d dropout2d dropout3d requires_grad as_tensor"
    ),
    "join": names("cat concat concatenate stack hstack vstack"),
    "pad": names("pad constant_pad_nd"),
    "index": names(
        "gather index_select take take_along_dim scatter scatter_add scatter_reduce index_add index_copy index_put "
        "index_reduce masked_select masked_scatter embedding_bag bincount sparse_mm spmm sparse_coo_tensor "
        "pack_padded_sequence pad_packed_sequence"
    ),
    "compare": names("eq ne lt le gt ge greater less greater_equal less_equal not_equal"),
    "round": names("round floor ceil trunc sign floor_divide floordiv"),
    "multiply": names("mul multiply"),
    "divide": names("div divide true_divide reciprocal rsqrt"),
    "log": names("log log2 log10 log1p xlogy logit"),
    "root": names("sqrt"),
    "arc": names("acos arccos asin arcsin atanh arctanh"),
    "sigmoid": names("sigmoid expit"),
    "elementwise": names(
        "add sub subtract rsub neg abs exp pow square where masked_fill clamp clamp_min clamp_max clip maximum "
        "minimum tanh relu relu6 leaky_relu elu selu gelu silu mish softplus lerp nan_to_num addcmul invert and or "
        "xor logical_not logical_and logical_or bitwise_not bitwise_and bitwise_or tril triu fill"
    ),
    "sum": names("sum mean nansum nanmean"),
    "reduction": names("max min amax amin std var std_mean var_mean norm vector_norm logsumexp prod median"),
    "softmax": names("softmax log_softmax softmin gumbel_softmax"),
    "norm": names("normalize layer_norm rms_norm group_norm instance_norm batch_norm"),
    "product": names("linear matmul mm bmm addmm baddbmm einsum tensordot bilinear"),
    "lookup": names("embedding"),
    "recurrent": names("lstm gru rnn_tanh rnn_relu"),
    "attention": names("scaled_dot_product_attention multi_head_attention_forward"),
    "loss": names("cross_entropy binary_cross_entropy binary_cross_entropy_with_logits kl_div"),
    "coin": names("rand rand_like uniform bernoulli"),
    "noise": names("randn randn_like normal randint randint_like randperm multinomial exponential random"),
    "read": READS,
}
_ROLES = {name: role for role, its_names in _NAMES.items() for name in its_names}
TAKE_ONE_ARRAY = MOVES | names("type_as view_as reshape_as expand_as")
"""Of any further tensor, these take only the dtype, the device or the shape."""


def argument(args: Any, kwargs: dict[str, Any], position: int, keyword: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(keyword, default)


@cache
def _role_by_name(name: str) -> Role:
    if name in _ROLES:
        return _ROLES[name]
    if name.endswith("_like") or name.startswith("new"):
        return "blank"
    if name.endswith("_loss"):
        return "loss"
    return (
        "convolution" if re.fullmatch(r"conv(_transpose)?\dd|(avg|max)_pool\dd.*|unfold", name) else "other"
    )


def role_of(name: str, args: Any, kwargs: dict[str, Any]) -> Role:
    """`name` has no underscore at its end."""
    if name in ("getitem", "setitem") and tensors_in(args[1]):
        return "index"
    if name == "batch_norm" and argument(args, kwargs, 5, "training"):
        return "batch statistics"
    if name == "pow" and isinstance(power := argument(args, kwargs, 1, "exponent"), int | float):
        return "divide" if power < 0 else "root" if 0 < power < 1 else "elementwise"
    return _role_by_name(name)


def add_facts(event: Event, args: Any, kwargs: dict[str, Any]) -> None:
    name, ranks = event.name, [len(each.shape) for each in event.inputs]
    if event.role == "compare":
        event.number = next((each for each in args if isinstance(each, int | float)), None)
    elif name in ("matmul", "mm", "bmm") and len(ranks) == 2:
        event.summed = [ranks[0] - 1], [max(ranks[1] - 2, 0)]
    elif name == "einsum" and isinstance(args[0], str):
        event.summed = _summed_by(args[0], ranks)
    elif event.role == "sum" and ranks[0]:
        axes = argument(args, kwargs, 1, "dim", kwargs.get("axis"))
        axes = (
            [axes] if isinstance(axes, int) else axes if isinstance(axes, list | tuple) else range(ranks[0])
        )
        event.summed = ([axis % ranks[0] for axis in axes],)
    elif event.role == "pad":
        amounts = [int(each) for each in argument(args, kwargs, 1, "pad")]
        event.padding = list(zip(amounts[::2], amounts[1::2]))[::-1]
    elif name == "conv1d":
        amount = _first(argument(args, kwargs, 4, "padding", 0))
        event.span = (event.inputs[1].shape[-1] - 1) * _first(argument(args, kwargs, 5, "dilation", 1)) + 1
        event.padding = [(amount, amount)] if isinstance(amount, int) else ()
    elif name == "scaled_dot_product_attention":
        event.means_causal = bool(argument(args, kwargs, 5, "is_causal"))
    elif name == "multi_head_attention_forward":
        event.means_causal = bool(kwargs.get("is_causal"))


def _first(option: Any) -> Any:
    return option[0] if isinstance(option, list | tuple | torch.Size) else option


def _summed_by(equation: str, ranks: list[int]) -> list[list[int]]:
    terms, arrow, result = "".join(equation.split()).partition("->")
    result = result if arrow else "".join(letter for letter in terms if terms.count(letter) == 1)
    summed = []
    for term, rank in zip(terms.split(","), ranks):
        head, _, tail = term.partition("...")
        letters = [*enumerate(head), *enumerate(tail, rank - len(tail))]
        summed.append([axis for axis, letter in letters if letter not in result])
    return summed

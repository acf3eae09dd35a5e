"""The small changes to one call that a witness tries. One that ends the fault becomes the warning's help."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import torch

from modelviz.graphlib.frontends.torch.tensors import names
from modelviz.graphlib.frontends.torch.witness.roles import argument
from modelviz.graphlib.ir.tape import Array, Edit, Event

Call: TypeAlias = tuple[Callable[..., Any], list[Any], dict[str, Any]]

_PLACE_OF_DIM = {
    **dict.fromkeys(names("softmax log_softmax softmin sum mean amax amin std var logsumexp cumsum"), 1),
    **dict.fromkeys(names("normalize norm vector_norm"), 2),
}
_OTHER_FUNCTIONS: dict[str, list[tuple[str, Callable[..., Any]]]] = {
    "sub": [("add the mask, and don't subtract it", torch.add)],
    "or": [("join the masks with &, not |", torch.logical_and)],
    "and": [("join the masks with |, not &", torch.logical_or)],
    "logical_or": [("join the masks with logical_and", torch.logical_and)],
    "logical_and": [("join the masks with logical_or", torch.logical_or)],
    "tril": [("use triu(1), not tril", lambda x, *_, **__: x.triu(1))],
    "triu": [("use tril, not triu", lambda x, *_, **__: x.tril())],
    "eq": [("compare with !=, not ==", torch.ne)],
    "ne": [("compare with ==, not !=", torch.eq)],
    "lt": [("compare with <=, not <", torch.le)],
    "le": [("compare with <, not <=", torch.lt)],
    "gt": [("compare with >=, not >", torch.ge)],
    "ge": [("compare with >, not >=", torch.gt)],
}
_MASKS = {
    "masked_fill": [(1, "mask")],
    "scaled_dot_product_attention": [(3, "attn_mask")],
    "multi_head_attention_forward": [(99, "key_padding_mask"), (99, "attn_mask")],
}
_TRUE_MEANS = {"scaled_dot_product_attention": "may be seen"}


def _set(position: int, keyword: str, change: Callable[[Any], Any], *call: Any) -> Call:
    func, args, kwargs = call
    if position < len(args):
        args[position] = change(args[position])
    else:
        kwargs[keyword] = change(kwargs.get(keyword))
    return func, args, kwargs


def _with(position: int, keyword: str, value: object) -> Callable[..., Call]:
    return partial(_set, position, keyword, lambda _: value)


def _calling(other: Callable[..., Any], *call: Any) -> Call:
    return other, call[1], call[2]


def _inverted(mask: Any) -> Any:
    """The layers of torch.nn have already turned a mask of booleans into 0 and -inf."""
    return ~mask if mask.dtype == torch.bool else torch.zeros_like(mask).masked_fill(mask == 0, -torch.inf)


def edits_of(event: Event) -> Iterator[Edit]:
    name, (args, kwargs) = event.name, event.place.arguments
    if name in _PLACE_OF_DIM and isinstance(old := argument(args, kwargs, _PLACE_OF_DIM[name], "dim"), int):
        rank = len(event.inputs[0].shape)
        axes = {axis % rank: axis for axis in (-2, 1, -1, _feature_axis(event)) if -rank <= axis < rank}
        for axis in sorted(axes.values(), key=lambda axis: (axis != _feature_axis(event), axis != -1)):
            if axis % rank not in (old % rank, 0):
                yield Edit(event, f"use dim={axis}, not dim={old}", _with(_PLACE_OF_DIM[name], "dim", axis))
    if name in ("tril", "triu"):
        old = argument(args, kwargs, 1, "diagonal", 0)
        for new in (0,) if name == "tril" else (1, 0):
            if new != old:
                yield Edit(event, f"use {name}({new}), not {name}({old})", _with(1, "diagonal", new))
    if (
        name == "masked_fill"
        and isinstance(old := argument(args, kwargs, 2, "value"), int | float)
        and old > -1e3
    ):
        yield Edit(event, f"fill with -inf, not {old:g}", _with(2, "value", -torch.inf))
    for position, keyword in _MASKS.get(name, ()):
        if isinstance(mask := argument(args, kwargs, position, keyword), Array):
            if mask.is_float and name == "scaled_dot_product_attention":
                help = "make the mask one of booleans, since a mask of floats is added to the scores"
                yield Edit(event, help, partial(_set, position, keyword, torch.Tensor.bool))
            help = f"invert the {keyword}: True marks what {_TRUE_MEANS.get(name, 'is hidden')}"
            yield Edit(event, help, partial(_set, position, keyword, _inverted))
    if name == "scaled_dot_product_attention" and argument(args, kwargs, 3, "attn_mask") is None:
        yield Edit(event, "pass is_causal=True", _with(5, "is_causal", True))
    if event.role == "pad" and event.padding[-1][1]:
        total = sum(event.padding[-1])
        change = partial(_set, 1, "pad", lambda old: (total, 0, *old[2:]))
        yield Edit(event, f"pad only the start, with ({total}, 0)", change)
    for help, other in _OTHER_FUNCTIONS.get(name, ()):
        yield Edit(event, help, partial(_calling, other))


def _feature_axis(event: Event) -> int:
    """A convolution has its features on axis 1, and every other layer on the last."""
    source: Event | None = event
    while source and source.inputs and source.role not in ("convolution", "product", "lookup"):
        source = source.inputs[0].source
    is_as_made = source and source.outputs[0].shape == event.inputs[0].shape
    return 1 if source and source.role == "convolution" and is_as_made else -1
